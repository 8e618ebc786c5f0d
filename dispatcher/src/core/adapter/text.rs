//! `text`: all of stdout is the result.

use serde_json::json;

use crate::core::json::Json;

pub fn result(stdout: &[u8]) -> Json {
    Json::of(&json!({ "text": String::from_utf8_lossy(stdout) }))
}
