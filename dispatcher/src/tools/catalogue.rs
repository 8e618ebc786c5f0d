//! Which tools exist, and which of them a task gets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use globset::Glob;
use serde_json::json;

use super::{Host, ToolError};
use crate::{Json, Task, text};

const LONGEST_PATTERN: usize = 200;
const MOST_PATTERNS: usize = 1000;

pub struct BuiltIn {
    pub name: &'static str,
    description: &'static str,
    pub params: &'static [&'static str],
}

pub const BUILT_IN: [BuiltIn; 6] = [
    BuiltIn {
        name: "read_file",
        description: "Returns {content}: a text file, or `limit` lines of it from line number `offset`",
        params: &["path", "offset", "limit"],
    },
    BuiltIn {
        name: "write_file",
        description: "Replaces a file atomically",
        params: &["path", "content"],
    },
    BuiltIn {
        name: "edit_file",
        description: "Replaces the one occurrence of `old` in a file with `new`",
        params: &["path", "old", "new"],
    },
    BuiltIn {
        name: "search",
        description: "Returns {matches: [{path, line, text}]} for a regular expression",
        params: &["pattern", "path", "glob"],
    },
    BuiltIn {
        name: "http",
        description: "Makes a request, and returns {status, headers, body}",
        params: &["url", "method", "headers", "body"],
    },
    BuiltIn {
        name: "spawn",
        description: "Runs a task within this one's grants, and returns its outcome",
        params: &["script", "args", "code", "language", "input", "timeout"],
    },
];

/// Checks the name of a tool that a user or a host defines.
pub fn check_name(name: &str) -> Result<()> {
    let is_word =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    ensure!(is_word, "a tool's name has only letters, digits, `_` and `-`, unlike `{name}`");
    let mut reserved = BUILT_IN.iter().map(|tool| tool.name).chain(["progress", "run", "tools"]);
    ensure!(reserved.all(|reserved| reserved != name), "the tool name `{name}` is reserved");
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Catalogue<'a> {
    pub named: &'a BTreeMap<String, Task>,
    pub host: Option<&'a Host>,
}

impl Catalogue<'_> {
    /// Each tool's description, by name.
    fn all(&self) -> BTreeMap<String, String> {
        let built_in =
            BUILT_IN.iter().map(|tool| (tool.name.to_owned(), tool.description.to_owned()));
        let named = self
            .named
            .iter()
            .map(|(name, task)| (name.clone(), task.description.clone().unwrap_or_default()));
        built_in.chain(named).chain(self.host.into_iter().flat_map(Host::tools)).collect()
    }

    /// The tools that `patterns` name. Under a parent, a glob means those that the parent has.
    pub fn grant(
        &self,
        patterns: &[String],
        parents: Option<&BTreeSet<String>>,
    ) -> Result<BTreeSet<String>> {
        let mut granted = BTreeSet::new();
        for pattern in patterns.iter().flat_map(|list| list.splitn(BUILT_IN.len() + 1, ',')) {
            // The library panics on a glob that is too large to compile.
            ensure!(
                pattern.len() <= LONGEST_PATTERN && patterns.len() <= MOST_PATTERNS,
                "`allow_tool` is too long"
            );
            let (glob, all) = (Glob::new(pattern)?.compile_matcher(), self.all());
            let may_have = |name: &String| parents.is_none_or(|parents| parents.contains(name));
            granted
                .extend(all.keys().filter(|name| glob.is_match(name) && may_have(name)).cloned());
            if !pattern.contains(['*', '?', '[', '{']) && !granted.contains(pattern) {
                ensure!(
                    all.contains_key(pattern),
                    "`allow_tool`: {}",
                    no_such_tool(pattern, all.keys())
                );
                bail!("`allow_tool` asks for {pattern}, which is more than the caller has");
            }
        }
        Ok(granted)
    }

    pub fn describe(&self, granted: &BTreeSet<String>) -> Json {
        let tools = self.all().into_iter().filter(|(name, _)| granted.contains(name)).map(
            |(name, description)| {
                let params = BUILT_IN.iter().find(|tool| tool.name == name).map(|tool| tool.params);
                json!({ "name": name, "description": description, "params": params })
            },
        );
        Json::of(&tools.collect::<Vec<_>>())
    }

    pub fn explain_refusal(&self, tool: &str, granted: &BTreeSet<String>) -> ToolError {
        if self.all().contains_key(tool) {
            ToolError::denied(format!("the tool {tool}"), format!("--allow-tool {tool}"))
        } else {
            ToolError::new("unknown_tool", no_such_tool(tool, granted.iter()))
        }
    }
}

fn no_such_tool<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> String {
    let mut near: Vec<&str> = known.map(String::as_str).collect();
    near.sort_by(|a, b| strsim::jaro_winkler(name, b).total_cmp(&strsim::jaro_winkler(name, a)));
    near.truncate(BUILT_IN.len());
    format!("there is no tool `{}`; the nearest are {}", text::one_line(name, 60), near.join(", "))
}
