//! Telling a script why a file call failed, and keeping what the sandbox refused.

use std::io::{self, ErrorKind};
use std::path::Path;

use subagent_runner::sandbox::{PathRules, Right};
use subagent_runner::watch::{RefusalLog, refusal_to_this_process};

use crate::features::tools::ToolError;

/// The failures of one call.
pub struct Failures<'a> {
    /// The rules that this process is under, if it is sandboxed.
    rules: Option<&'a PathRules>,
    pub refusals: RefusalLog,
}

impl<'a> Failures<'a> {
    pub fn new(rules: Option<&'a PathRules>) -> Self {
        Self { rules, refusals: RefusalLog::default() }
    }

    /// The error for the script, after a failure to use `right` on `path`.
    pub fn explain(&mut self, error: &io::Error, path: &Path, right: Right) -> ToolError {
        let rules = self.rules.filter(|_| error.kind() == ErrorKind::PermissionDenied);
        if let Some(refusal) = rules.and_then(|rules| refusal_to_this_process(rules, path, right)) {
            let error = ToolError::denied(&refusal);
            self.refusals.add(refusal);
            return error;
        }
        let code = match error.kind() {
            ErrorKind::PermissionDenied => "denied",
            ErrorKind::NotFound => "not_found",
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::IsADirectory => {
                "invalid_params"
            }
            ErrorKind::FileTooLarge => "too_large",
            _ => "failed",
        };
        ToolError::new(code, format!("{}: {error}", path.display()))
    }
}
