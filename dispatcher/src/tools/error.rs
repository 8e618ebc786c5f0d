//! Why a call failed, in words that whoever wrote the script can act on.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::MOST_MESSAGE_BYTES;
use crate::denial::Denial;
use crate::{Json, text};

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolError {
    code: String,
    message: String,
    /// For a denial, what was refused and the flags that allow it.
    refused: Option<(String, String)>,
}

impl ToolError {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self {
            code: code.to_owned(),
            message: text::one_line(&format!("{message:#}"), 1000),
            refused: None,
        }
    }

    pub fn invalid_params(why: impl Display) -> Self {
        Self::new("invalid_params", why)
    }

    /// `what` completes "the sandbox refused ...".
    pub fn denied(what: String, flags: String) -> Self {
        let error = Self::new("denied", format!("the sandbox refused {what}; that needs {flags}"));
        Self { refused: Some((what, flags)), ..error }
    }

    pub fn too_large(what: &str) -> Self {
        Self::new("too_large", format!("{what} is larger than {} MiB", MOST_MESSAGE_BYTES >> 20))
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn denial(&self) -> Option<Denial> {
        self.refused.clone().map(|(what, hint)| Denial { what, hint })
    }

    pub fn to_json(&self) -> Json {
        Json::of(&serde_json::json!({ "code": self.code, "message": self.message }))
    }
}
