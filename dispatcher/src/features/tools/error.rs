//! Why a call failed, in words that whoever wrote the script can act on.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::Refusal;

use super::MOST_MESSAGE_BYTES;
use crate::core::denial::flag_for;
use crate::core::json::Json;
use crate::core::text;

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolError {
    code: String,
    message: String,
}

impl ToolError {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self { code: code.to_owned(), message: text::one_line(&format!("{message:#}"), 1000) }
    }

    pub fn invalid_params(why: impl Display) -> Self {
        Self::new("invalid_params", why)
    }

    pub fn denied(refusal: &Refusal) -> Self {
        let flag = flag_for(&refusal.remedy);
        Self::new("denied", format!("the sandbox refused {}; that needs {flag}", refusal.phrase()))
    }

    pub fn too_large(what: &str) -> Self {
        Self::new("too_large", format!("{what} is larger than {} MiB", MOST_MESSAGE_BYTES >> 20))
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn to_json(&self) -> Json {
        Json::of(&serde_json::json!({ "code": self.code, "message": self.message }))
    }
}
