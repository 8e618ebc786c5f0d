//! Why a call failed, in words that whoever wrote the script can act on.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::Refusal;

use super::MAX_MESSAGE_BYTES;
use crate::core::denial::flag_for;
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::text;

const MAX_MESSAGE_CHARS: usize = 1000;

/// The kinds of failure that a script can tell apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum ErrorCode {
    Denied,
    UnknownTool,
    InvalidParams,
    InvalidCall,
    NotFound,
    TooLarge,
    Unavailable,
    Failed,
    /// A model subagent's answer cannot be used, and it may answer once more.
    Unfit,
    /// A model subagent must stop.
    Ended,
    /// A code that a parent agent gave for one of its own tools.
    Other(String),
}

const NAMES: [(ErrorCode, &str); 10] = [
    (ErrorCode::Denied, "denied"),
    (ErrorCode::UnknownTool, "unknown_tool"),
    (ErrorCode::InvalidParams, "invalid_params"),
    (ErrorCode::InvalidCall, "invalid_call"),
    (ErrorCode::NotFound, "not_found"),
    (ErrorCode::TooLarge, "too_large"),
    (ErrorCode::Unavailable, "unavailable"),
    (ErrorCode::Failed, "failed"),
    (ErrorCode::Unfit, "unfit"),
    (ErrorCode::Ended, "ended"),
];

impl From<String> for ErrorCode {
    fn from(name: String) -> Self {
        let known = NAMES.into_iter().find(|(_, known)| *known == name);
        known.map_or(Self::Other(name), |(code, _)| code)
    }
}

impl From<ErrorCode> for String {
    fn from(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Other(name) => name,
            code => NAMES.into_iter().filter(|(known, _)| *known == code).map(|n| n.1).collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolError {
    pub code: ErrorCode,
    /// It is cut to length only when it is sent, so that a cut cannot hide a secret from the mask.
    pub message: String,
    /// The details that an MCP server sent with its error.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub data: Option<Json>,
}

impl ToolError {
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: format!("{message:#}"), data: None }
    }

    pub fn failed(why: impl Display) -> Self {
        Self::new(ErrorCode::Failed, why)
    }

    pub fn invalid_params(why: impl Display) -> Self {
        Self::new(ErrorCode::InvalidParams, why)
    }

    pub fn denied(refusal: &Refusal) -> Self {
        let flag = flag_for(&refusal.remedy);
        let message = format!("the sandbox refused {}; that needs {flag}", refusal.phrase());
        Self::new(ErrorCode::Denied, message)
    }

    pub fn too_large(what: &str) -> Self {
        let mebibytes = MAX_MESSAGE_BYTES >> 20;
        Self::new(ErrorCode::TooLarge, format!("{what} is larger than {mebibytes} MiB"))
    }

    #[must_use]
    pub fn masked(self, mask: &Mask) -> Self {
        let code = mask.text(&String::from(self.code)).into();
        let data = self.data.map(|data| mask.json(data));
        Self { code, message: mask.line(&self.message, MAX_MESSAGE_CHARS), data }
    }

    /// The error as a script gets it, with a message of one short line.
    #[must_use]
    pub fn shortened(self) -> Self {
        let data = self.data.filter(|data| data.as_str().len() <= MAX_MESSAGE_BYTES);
        Self { message: text::one_line(&self.message, MAX_MESSAGE_CHARS), data, ..self }
    }
}

impl Display for ToolError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", String::from(self.code.clone()), self.message)
    }
}

impl std::error::Error for ToolError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_reads_back_as_it_is_written() {
        for (code, name) in NAMES.into_iter().chain([(ErrorCode::Other("busy".into()), "busy")]) {
            assert_eq!(String::from(code.clone()), name);
            assert_eq!(ErrorCode::from(name.to_owned()), code);
        }
    }

    #[test]
    fn a_secret_across_the_cut_is_masked_whole() {
        let mask = Mask::new(["decoy-secret"].into_iter()).unwrap();
        let error = ToolError::failed("x".repeat(MAX_MESSAGE_CHARS - 8) + "decoy-secret");
        assert!(error.masked(&mask).shortened().message.ends_with("x***"));
    }
}
