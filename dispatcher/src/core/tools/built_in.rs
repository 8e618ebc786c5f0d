//! The built-in tools, and what scripts and models are told of them.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{params, schema_of};
use crate::core::text;

/// How many similar names are offered in place of one that is unknown.
const NEAREST_NAMES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuiltIn {
    ReadFile,
    WriteFile,
    EditFile,
    Search,
    Http,
    Spawn,
    Run,
}

/// A tool of any kind, as it is listed.
#[derive(Clone)]
pub struct Description {
    pub name: String,
    pub description: String,
    /// It is not known for a named tool, nor for a parent agent's.
    pub schema: Option<Value>,
}

impl BuiltIn {
    pub const ALL: [Self; 7] = [
        Self::ReadFile,
        Self::WriteFile,
        Self::EditFile,
        Self::Search,
        Self::Http,
        Self::Spawn,
        Self::Run,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::ReadFile => "read_file",
            Self::WriteFile => "write_file",
            Self::EditFile => "edit_file",
            Self::Search => "search",
            Self::Http => "http",
            Self::Spawn => "spawn",
            Self::Run => "run",
        }
    }

    pub fn describe(self) -> Description {
        let (schema, description) = match self {
            Self::ReadFile => (
                schema_of::<params::ReadFile>(),
                "Returns {content}: a text file, or `limit` lines of it from line number `offset`",
            ),
            Self::WriteFile => (schema_of::<params::WriteFile>(), "Replaces a file atomically"),
            Self::EditFile => (
                schema_of::<params::EditFile>(),
                "Replaces the one occurrence of `old` in a file with `new`",
            ),
            Self::Search => (
                schema_of::<params::Search>(),
                "Returns {matches: [{path, line, text}]} for a regular expression",
            ),
            Self::Http => (
                schema_of::<params::Http>(),
                "Makes a request, and returns {status, headers, body}",
            ),
            Self::Spawn => (
                schema_of::<params::Spawn>(),
                "Runs a task within this one's grants, and returns its outcome",
            ),
            Self::Run => (
                schema_of::<params::Run>(),
                "Runs code (Python by default) under the same grants, and returns its outcome. If it \
                 succeeds and prints JSON last, you get that line; else the ends of its output",
            ),
        };
        Description {
            name: self.name().into(),
            description: description.into(),
            schema: Some(schema),
        }
    }
}

/// `spawn`, as a model is told of it.
pub fn describe_delegation() -> Description {
    let description = "Hands a goal to a new subagent, which knows only that and `context`, and \
        returns its outcome with evidence of what it did. Calls in one turn run side by side. Its \
        turns count against yours";
    Description {
        name: BuiltIn::Spawn.name().into(),
        description: description.into(),
        schema: Some(schema_of::<params::Delegate>()),
    }
}

/// Checks the name of a tool that a user or a parent agent defines.
pub fn check_name(name: &str) -> Result<()> {
    let is_word = text::is_plain_name(name) && !name.contains('.');
    ensure!(is_word, "a tool's name has only letters, digits, `_` and `-`, unlike `{name}`");
    let is_reserved = BuiltIn::named(name).is_some() || matches!(name, "progress" | "tools");
    ensure!(!is_reserved, "the tool name `{name}` is reserved");
    Ok(())
}

/// The message for a name that no tool has.
pub fn no_such_tool<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> String {
    let mut near: Vec<&str> = known.map(String::as_str).collect();
    near.sort_by(|a, b| strsim::jaro_winkler(name, b).total_cmp(&strsim::jaro_winkler(name, a)));
    near.truncate(NEAREST_NAMES);
    format!("there is no tool `{}`; the nearest are {}", text::one_line(name, 60), near.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_tool_cannot_take_a_name_that_means_something_else() {
        assert!(check_name("open-ticket_2").is_ok());
        for name in ["", "run", "tools", "progress", "server.tool", "goal:ask", "a b"] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
