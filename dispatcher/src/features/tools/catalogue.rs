//! Which tools exist, and what scripts and models are told of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Granted, Host};
use crate::core::task::Task;
use crate::core::text;

const NEAREST_NAMES: usize = 6;

pub struct BuiltIn {
    pub name: &'static str,
    description: &'static str,
    /// `name`, `name?` if it is optional, and `:type` unless it is a string.
    params: &'static str,
}

pub const BUILT_IN: [BuiltIn; 7] = [
    BuiltIn {
        name: "read_file",
        description: "Returns {content}: a text file, or `limit` lines of it from line number `offset`",
        params: "path offset?:integer limit?:integer",
    },
    BuiltIn {
        name: "write_file",
        description: "Replaces a file atomically",
        params: "path content",
    },
    BuiltIn {
        name: "edit_file",
        description: "Replaces the one occurrence of `old` in a file with `new`",
        params: "path old new",
    },
    BuiltIn {
        name: "search",
        description: "Returns {matches: [{path, line, text}]} for a regular expression",
        params: "pattern path? glob?",
    },
    BuiltIn {
        name: "http",
        description: "Makes a request, and returns {status, headers, body}",
        params: "url method? headers?:object body?",
    },
    BuiltIn {
        name: "spawn",
        description: "Runs a task within this one's grants, and returns its outcome",
        params: "script? args?:array code? language? input?:object timeout?:number goal? context?",
    },
    BuiltIn {
        name: "run",
        description: "Runs code (Python by default) under the same grants, and returns its outcome. \
                      If it succeeds and prints JSON last, you get that line; else the ends of its output",
        params: "code language?:python|sh|node timeout?:number",
    },
];

/// `spawn`, as a model is told of it.
pub const DELEGATION: BuiltIn = BuiltIn {
    name: "spawn",
    description: "Hands a goal to a new subagent, which knows only that and `context`, and returns its \
                  outcome with evidence of what it did. Calls in one turn run side by side. Its turns \
                  count against yours",
    params: "goal context? allow_tool?:array role?:leaf|orchestrator",
};

/// The JSON Schema for params that are written as in [`BuiltIn`]. A type with `|` in it lists the
/// strings that are allowed. It keeps to what every model provider and MCP client accepts.
pub fn schema_of(params: &str) -> Value {
    let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
    for param in params.split_whitespace() {
        let (name, kind) = param.split_once(':').unwrap_or((param, "string"));
        let schema = match kind {
            "array" => json!({ "type": kind, "items": { "type": "string" } }),
            _ if kind.contains('|') => {
                json!({ "type": "string", "enum": Vec::from_iter(kind.split('|')) })
            }
            _ => json!({ "type": kind }),
        };
        properties.insert(name.trim_end_matches('?').into(), schema);
        required.extend(Some(name).filter(|name| !name.ends_with('?')));
    }
    let mut schema = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub description: String,
    /// Unknown for a named tool, and for a host's.
    pub schema: Option<Value>,
}

impl Description {
    pub fn params(&self) -> Option<Vec<&str>> {
        let properties = self.schema.as_ref()?["properties"].as_object();
        Some(properties.into_iter().flat_map(|all| all.keys().map(String::as_str)).collect())
    }
}

impl BuiltIn {
    pub fn describe(&self) -> Description {
        let (name, description) = (self.name.into(), self.description.into());
        Description { name, description, schema: Some(schema_of(self.params)) }
    }
}

/// Checks the name of a tool that a user or a host defines.
pub fn check_name(name: &str) -> Result<()> {
    let is_word =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    ensure!(is_word, "a tool's name has only letters, digits, `_` and `-`, unlike `{name}`");
    let mut reserved = BUILT_IN.iter().map(|tool| tool.name).chain(["progress", "tools"]);
    ensure!(reserved.all(|reserved| reserved != name), "the tool name `{name}` is reserved");
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Catalogue<'a> {
    pub named: &'a BTreeMap<String, Task>,
    pub host: Option<&'a Host>,
    /// The names of the MCP servers.
    pub servers: &'a [String],
}

impl Catalogue<'_> {
    /// All but those of MCP servers.
    pub fn names(&self) -> BTreeSet<String> {
        let built_in = BUILT_IN.iter().map(|tool| tool.name.to_owned());
        built_in.chain(self.defined().map(|(name, _)| name)).collect()
    }

    fn defined(&self) -> impl Iterator<Item = (String, String)> {
        let named = self.named.iter();
        let named =
            named.map(|(name, task)| (name.clone(), task.description.clone().unwrap_or_default()));
        named.chain(self.host.into_iter().flat_map(Host::tools))
    }

    pub fn describe(&self, granted: &Granted) -> Vec<Description> {
        let defined = self.defined().map(|(name, description)| Description {
            name,
            description,
            schema: None,
        });
        let all = BUILT_IN.iter().map(BuiltIn::describe).chain(defined);
        all.filter(|tool| granted.contains(&tool.name)).collect()
    }

    /// Whether a tool exists, or could on an MCP server that has not been asked.
    pub fn may_have(&self, tool: &str) -> bool {
        let on_server = tool.split_once('.').filter(|(server, name)| {
            self.servers.iter().any(|known| known == server) && is_plain_name(name)
        });
        on_server.is_some() || self.names().contains(tool)
    }
}

/// Whether a name is safe to put in a hint, which may be pasted into a shell.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

pub fn no_such_tool<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> String {
    let mut near: Vec<&str> = known.map(String::as_str).collect();
    near.sort_by(|a, b| strsim::jaro_winkler(name, b).total_cmp(&strsim::jaro_winkler(name, a)));
    near.truncate(NEAREST_NAMES);
    format!("there is no tool `{}`; the nearest are {}", text::one_line(name, 60), near.join(", "))
}
