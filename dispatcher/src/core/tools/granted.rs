//! The tools that a task may call.
//!
//! An MCP server's tools are not known before it starts. So for those a task keeps its patterns,
//! and the patterns of every task that it descends from. A tool must match at each level.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use globset::{Glob, GlobMatcher};

use super::{BuiltIn, Route, no_such_tool};
use crate::core::task::{ResolvedTask, Role, Work};

const MAX_PATTERN_BYTES: usize = 200;
const MAX_PATTERNS: usize = 1000;
const SPAWN: &str = BuiltIn::Spawn.name();
/// What a model subagent may call unless its task says otherwise. None adds to the task's grants.
const DEFAULT_GOAL_TOOLS: [&str; 3] =
    [BuiltIn::ReadFile.name(), BuiltIn::Search.name(), BuiltIn::Run.name()];

/// The tools that exist.
pub struct KnownTools<'a> {
    /// All but those of MCP servers.
    pub names: BTreeSet<String>,
    /// The names of the MCP servers.
    pub servers: &'a [String],
}

#[derive(Clone, Debug, Default)]
pub struct GrantedTools {
    names: BTreeSet<String>,
    /// For each MCP server, the patterns at each level from the topmost task down.
    by_server: BTreeMap<String, Vec<Vec<GlobMatcher>>>,
}

impl GrantedTools {
    /// The tools of one task. `offered` is what its parent passes on, if it can have no others.
    ///
    /// A script has `spawn` if it is granted that, and learns of `--max-depth` when it calls. A model
    /// is offered `spawn` only if it is an orchestrator and `may_spawn` at its depth.
    pub fn for_task<'a>(
        task: &ResolvedTask,
        known: impl FnOnce() -> KnownTools<'a>,
        offered: Option<&Self>,
        may_spawn: bool,
    ) -> Result<Self> {
        let patterns = &task.grants.allow_tool;
        let mut tools = match (&patterns[..], offered) {
            ([], _) => Self::default(),
            ([only], Some(offered)) if only == "*" => offered.clone(),
            _ => Self::matching(patterns, &known(), offered)?,
        };
        let Work::Goal(goal) = &task.work else { return Ok(tools) };
        if task.goal_options.with.is_some() {
            // An agent program has tools of its own.
            return Ok(Self::default());
        }
        if patterns.is_empty() && offered.is_none() {
            tools.names.extend(DEFAULT_GOAL_TOOLS.map(String::from));
        }
        let is_offered = offered.is_none_or(|offered| offered.contains(SPAWN));
        if goal.role == Role::Orchestrator && may_spawn && is_offered {
            tools.names.insert(SPAWN.into());
        } else {
            tools.names.remove(SPAWN);
        }
        Ok(tools)
    }

    /// What a parent with these tools offers to a child that it starts by `route`.
    #[must_use]
    pub fn offered_by(&self, route: Route) -> Self {
        let mut offered = self.clone();
        if route == Route::Run {
            offered.names.remove(BuiltIn::Run.name());
            offered.names.remove(SPAWN);
        }
        offered
    }

    /// What a server with these tools offers to a goal. With the additions, a goal can do only what
    /// the server's client could do by sending more tasks.
    #[must_use]
    pub fn offered_to_served_goal(&self, servers_role: Option<Role>) -> Self {
        let mut offered = self.clone();
        if self.is_empty() {
            offered.names.extend(DEFAULT_GOAL_TOOLS.map(String::from));
        }
        if self.is_empty() || servers_role == Some(Role::Orchestrator) {
            offered.names.insert(SPAWN.into());
        }
        offered
    }

    /// Adds the tools that a parent agent has registered.
    pub fn add(&mut self, names: impl IntoIterator<Item = String>) {
        self.names.extend(names);
    }

    /// The tools that `patterns` name. Under a parent, a glob means those that the parent offers.
    fn matching(
        patterns: &[String],
        known: &KnownTools<'_>,
        offered: Option<&Self>,
    ) -> Result<Self> {
        let is_offered = |name: &str| offered.is_none_or(|offered| offered.contains(name));
        let mut granted = Self::default();
        let mut own_patterns = BTreeMap::<&String, Vec<GlobMatcher>>::new();
        let patterns = patterns.iter().flat_map(|list| split_outside_braces(list));
        for (count, pattern) in patterns.enumerate() {
            // The library panics on a glob that is too large to compile.
            let fits = pattern.len() <= MAX_PATTERN_BYTES && count < MAX_PATTERNS;
            ensure!(fits, "`allow_tool` is too long");
            let glob = Glob::new(pattern)?.compile_matcher();
            let names = known.names.iter().filter(|name| glob.is_match(name) && is_offered(name));
            granted.names.extend(names.cloned());

            let servers = servers_meant_by(pattern, known.servers)?;
            let is_glob = pattern.contains(['*', '?', '[', '{']);
            let may_match_nothing = is_glob && !pattern.contains('.');
            if servers.is_empty() && !known.names.contains(pattern) && !may_match_nothing {
                let of_servers = known.servers.iter().map(|server| format!("{server}.*"));
                let all: Vec<String> = known.names.iter().cloned().chain(of_servers).collect();
                bail!("`allow_tool`: {}", no_such_tool(pattern, all.iter()));
            }
            ensure!(
                is_glob || is_offered(pattern),
                "`allow_tool` asks for {pattern}, which is more than the caller has"
            );
            for server in servers {
                own_patterns.entry(server).or_default().push(glob.clone());
            }
        }
        for (server, own_level) in own_patterns {
            let mut levels = match offered.map(|offered| offered.by_server.get(server)) {
                None => Vec::new(),
                Some(Some(levels_above)) => levels_above.clone(),
                Some(None) => continue,
            };
            levels.push(own_level);
            granted.by_server.insert(server.clone(), levels);
        }
        Ok(granted)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.by_server.is_empty()
    }

    pub fn contains(&self, tool: &str) -> bool {
        let Some((server, _)) = tool.split_once('.') else { return self.names.contains(tool) };
        let matches = |level: &Vec<GlobMatcher>| level.iter().any(|glob| glob.is_match(tool));
        self.by_server.get(server).is_some_and(|levels| levels.iter().all(matches))
    }

    pub fn servers(&self) -> impl Iterator<Item = &String> {
        self.by_server.keys()
    }

    /// The names, and the task's own patterns for each server.
    pub fn listed(&self) -> Vec<String> {
        let mut listed: Vec<String> = self.names.iter().cloned().collect();
        for (server, levels) in &self.by_server {
            for glob in levels.last().into_iter().flatten() {
                let tool = glob.glob().glob().split_once('.').map_or("*", |(_, tool)| tool);
                listed.push(format!("{server}.{tool}"));
            }
        }
        listed
    }
}

/// The MCP servers that could have a tool which matches `pattern`.
fn servers_meant_by<'a>(pattern: &str, servers: &'a [String]) -> Result<Vec<&'a String>> {
    let of_server = match pattern.split_once('.') {
        // Braces that hold the dot may name any server.
        Some((server, _)) if server.contains('{') && !server.contains('}') => "*",
        Some((server, _)) => server,
        None if pattern.ends_with('*') => pattern,
        None => return Ok(Vec::new()),
    };
    let glob = Glob::new(of_server)?.compile_matcher();
    Ok(servers.iter().filter(|server| glob.is_match(server)).collect())
}

fn split_outside_braces(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn granted(
        task: Value,
        offered: Option<&GrantedTools>,
        may_spawn: bool,
    ) -> Result<GrantedTools> {
        let servers = ["git".to_owned(), "mail".to_owned()];
        let names = BuiltIn::ALL.iter().map(|tool| tool.name().to_owned()).collect();
        let known = || KnownTools { names, servers: &servers };
        GrantedTools::for_task(&ResolvedTask::of_json(task), known, offered, may_spawn)
    }

    fn script(patterns: &str, offered: Option<&GrantedTools>) -> Result<GrantedTools> {
        granted(json!({"code": "", "allow_tool": [patterns]}), offered, true)
    }

    fn goal(role: &str, offered: Option<&GrantedTools>, may_spawn: bool) -> Vec<String> {
        let patterns = Vec::from_iter(offered.map(|_| "*"));
        let task = json!({"goal": "a", "model": "a/b", "role": role, "allow_tool": patterns});
        granted(task, offered, may_spawn).unwrap().listed()
    }

    #[test]
    fn patterns_name_tools_and_the_tools_of_servers() {
        let tools = script("{read,edit}_file,git.get_*", None).unwrap();
        assert_eq!(tools.listed(), ["edit_file", "read_file", "git.get_*"]);
        assert!(tools.contains("git.get_log"));
        assert!(!tools.contains("git.push") && !tools.contains("mail.get_all"));
    }

    #[test]
    fn a_name_that_matches_nothing_is_an_error() {
        for pattern in ["readfile", "svn.*"] {
            assert!(script(pattern, None).is_err(), "{pattern}");
        }
        assert!(script("none_*", None).unwrap().is_empty());
    }

    #[test]
    fn a_child_has_only_what_its_parent_offers() {
        let parent = script("search,git.get_*", None).unwrap();
        assert!(script("http", Some(&parent)).is_err());
        let child = script("*_file,s*,git.*,mail.*", Some(&parent)).unwrap();
        assert!(child.contains("search") && child.contains("git.get_log"));
        for tool in ["read_file", "spawn", "git.push", "mail.send"] {
            assert!(!child.contains(tool), "{tool}");
        }
    }

    #[test]
    fn code_from_run_cannot_start_more_tasks() {
        let offered = script("run,spawn,http", None).unwrap().offered_by(Route::Run);
        assert_eq!(offered.listed(), ["http"]);
    }

    #[test]
    fn only_an_orchestrator_with_room_below_it_has_spawn() {
        assert_eq!(goal("leaf", None, true), ["read_file", "run", "search"]);
        assert_eq!(goal("orchestrator", None, false), ["read_file", "run", "search"]);
        assert_eq!(goal("orchestrator", None, true), ["read_file", "run", "search", "spawn"]);
        let without_spawn = script("search", None).unwrap();
        assert_eq!(goal("orchestrator", Some(&without_spawn), true), ["search"]);
    }

    #[test]
    fn a_server_that_names_tools_offers_a_goal_no_others() {
        let (none, named) = (GrantedTools::default(), script("http", None).unwrap());
        let offered = |tools: &GrantedTools, role| tools.offered_to_served_goal(role).listed();
        assert_eq!(offered(&none, None), ["read_file", "run", "search", "spawn"]);
        assert_eq!(offered(&named, None), ["http"]);
        assert_eq!(offered(&named, Some(Role::Orchestrator)), ["http", "spawn"]);
    }
}
