//! What one file call has to report besides its answer: what the sandbox refused, and which files
//! it used.

use std::io::{self, ErrorKind};
use std::path::Path;

use subagent_runner::sandbox::{PathRules, Right};
use subagent_runner::watch::{RefusalLog, refusal_to_this_process};

use crate::core::evidence::{List, MAX_ENTRIES};
use crate::core::tools::{ErrorCode, ToolError};

pub struct Notes<'a> {
    /// The rules that this process is under, if it is sandboxed.
    rules: Option<&'a PathRules>,
    lists_files: bool,
    pub refusals: RefusalLog,
    /// Canonical paths.
    pub used_files: Vec<(List, String)>,
}

impl<'a> Notes<'a> {
    pub fn new(rules: Option<&'a PathRules>, lists_files: bool) -> Self {
        Self { rules, lists_files, refusals: RefusalLog::default(), used_files: Vec::new() }
    }

    /// One entry more than the evidence holds is enough to show that its list is incomplete.
    pub fn add_used_file(&mut self, list: List, file: &Path) {
        if self.lists_files
            && self.used_files.len() <= MAX_ENTRIES
            && let Ok(file) = file.canonicalize()
        {
            self.used_files.push((list, file.to_string_lossy().into_owned()));
        }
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
            ErrorKind::PermissionDenied => ErrorCode::Denied,
            ErrorKind::NotFound => ErrorCode::NotFound,
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::IsADirectory => {
                ErrorCode::InvalidParams
            }
            ErrorKind::FileTooLarge => ErrorCode::TooLarge,
            _ => ErrorCode::Failed,
        };
        ToolError::new(code, format!("{}: {error}", path.display()))
    }
}
