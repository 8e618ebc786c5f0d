//! The params of the built-in tools. A tool's schema is made from its type here.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ToolError, schema_of};
use crate::core::json::Json;
use crate::core::json::entry::parse_object;
use crate::core::task::{Language, Role};

/// Reads the params of `tool`. An error names the right ones.
pub fn parse<T: DeserializeOwned + JsonSchema>(tool: &str, params: &Json) -> Result<T, ToolError> {
    parse_object(params.as_str()).map_err(|why| {
        let takes = names_in(&schema_of::<T>()).join(", ");
        ToolError::invalid_params(format!("{why}. {tool} takes {takes}"))
    })
}

/// The names of the params in a tool's schema.
pub fn names_in(schema: &Value) -> Vec<&str> {
    let properties = schema["properties"].as_object().into_iter();
    properties.flat_map(|properties| properties.keys().map(String::as_str)).collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tools {
    pub query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    pub path: PathBuf,
    /// The number of the first line, as `search` gives it.
    pub offset: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    pub path: PathBuf,
    pub content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditFile {
    pub path: PathBuf,
    pub old: String,
    pub new: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub pattern: String,
    pub path: Option<PathBuf>,
    pub glob: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub url: String,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Text, or any other JSON to send as JSON.
    #[schemars(with = "Option<String>")]
    pub body: Option<Json>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub code: String,
    pub language: Option<Language>,
    /// A number of seconds, or a time such as `2m`.
    #[schemars(with = "Option<f64>")]
    pub timeout: Option<Json>,
}

/// `spawn` takes every field of a task. These are the ones that a script is told of.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Spawn {
    script: Option<String>,
    args: Option<Vec<String>>,
    code: Option<String>,
    language: Option<String>,
    input: Option<Map<String, Value>>,
    timeout: Option<f64>,
    goal: Option<String>,
    context: Option<String>,
}

/// These are the ones that a model is told of.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Delegate {
    goal: String,
    context: Option<String>,
    allow_tool: Option<Vec<String>>,
    role: Option<Role>,
}
