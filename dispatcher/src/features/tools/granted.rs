//! The tools that a task may call.
//!
//! An MCP server's tools are not known before it starts, so for those a task keeps its patterns,
//! and those of every task that it descends from. A tool must match at each level.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use globset::{Glob, GlobMatcher};

use super::catalogue::{Catalogue, no_such_tool};

const LONGEST_PATTERN: usize = 200;
const MOST_PATTERNS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Granted {
    pub names: BTreeSet<String>,
    by_server: BTreeMap<String, Vec<Vec<GlobMatcher>>>,
}

impl Granted {
    /// The tools that `patterns` name. Under a parent, a glob means those that the parent has.
    pub fn new(
        patterns: &[String],
        catalogue: Catalogue<'_>,
        parent: Option<&Self>,
    ) -> Result<Self> {
        if let (Some(parent), true) = (parent, patterns == ["*"]) {
            return Ok(parent.clone());
        }
        let (mut granted, mut own) = (Self::default(), BTreeMap::<&String, Vec<_>>::new());
        let patterns = patterns.iter().flat_map(|list| split_outside_braces(list));
        for (count, pattern) in patterns.enumerate() {
            // The library panics on a glob that is too large to compile.
            ensure!(
                pattern.len() <= LONGEST_PATTERN && count < MOST_PATTERNS,
                "`allow_tool` is too long"
            );
            let (glob, known) = (Glob::new(pattern)?.compile_matcher(), catalogue.names());
            let is_allowed = |name: &str| parent.is_none_or(|parent| parent.contains(name));
            granted.names.extend(
                known.iter().filter(|name| glob.is_match(name) && is_allowed(name)).cloned(),
            );

            // Braces that hold the dot may name any server.
            let for_servers = pattern.split_once('.').map(|(server, _)| {
                if server.contains('{') && !server.contains('}') { "*" } else { server }
            });
            let for_servers = for_servers.or(pattern.ends_with('*').then_some(pattern));
            let for_servers =
                for_servers.map(Glob::new).transpose()?.map(|glob| glob.compile_matcher());
            let servers = catalogue
                .servers
                .iter()
                .filter(|server| for_servers.as_ref().is_some_and(|glob| glob.is_match(server)));
            let servers: Vec<_> = servers.collect();
            servers.iter().for_each(|server| own.entry(server).or_default().push(glob.clone()));

            let is_glob = pattern.contains(['*', '?', '[', '{']);
            if servers.is_empty() && !known.contains(pattern) && (!is_glob || pattern.contains('.'))
            {
                let servers = catalogue.servers.iter().map(|server| format!("{server}.*"));
                let known: Vec<String> = known.into_iter().chain(servers).collect();
                bail!("`allow_tool`: {}", no_such_tool(pattern, known.iter()));
            }
            ensure!(
                is_glob || is_allowed(pattern),
                "`allow_tool` asks for {pattern}, which is more than the caller has"
            );
        }
        for (server, level) in own {
            let above =
                parent.map_or(Some(Vec::new()), |parent| parent.by_server.get(server).cloned());
            granted
                .by_server
                .extend(above.map(|above| (server.clone(), [above, vec![level]].concat())));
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
        let patterns = self.by_server.iter().flat_map(|(server, levels)| {
            levels.last().into_iter().flatten().map(move |glob| {
                format!(
                    "{server}.{}",
                    glob.glob().glob().split_once('.').map_or("*", |(_, tool)| tool)
                )
            })
        });
        self.names.iter().cloned().chain(patterns).collect()
    }
}

fn split_outside_braces(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    })
}
