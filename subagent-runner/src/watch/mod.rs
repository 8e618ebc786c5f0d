//! Working out what the sandbox refuses, because Landlock does not report it.
//!
//! The broker shows this module each path that a task names, before the kernel acts on it:
//!
//! 1. [`resolve`] finds the file that the path leads to, as the calling thread would.
//! 2. [`files`] asks a copy of the rules whether Landlock will refuse the call, and asks the kernel
//!    whether the call would have worked without the sandbox.
//! 3. If both hold, and the call is not one of the [`harmless`] probes, it becomes a refusal.
//!
//! The call then goes on, and Landlock decides. So a script that changes the path in between can
//! falsify the report on itself, but gains no access.

pub(crate) mod files;
pub(crate) mod harmless;
pub(crate) mod oversize;
mod refusal_log;
pub(crate) mod resolve;
pub(crate) mod system_files;
mod used_files;
pub(crate) mod wider_remedy;

use std::ffi::OsString;

pub use files::refusal_to_this_process;
pub(crate) use oversize::Oversize;
pub use refusal_log::RefusalLog;
use serde::{Deserialize, Serialize};
pub(crate) use used_files::UsedFiles;

/// What was seen of one task.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// How much of the task the broker could see.
    pub coverage: Coverage,
    /// What the sandbox refused.
    pub refusals: RefusalLog,
    /// The files that the task used, if the dispatcher asked for them.
    pub files: FileLists,
    /// Whether a file that the task wrote ran into `max_file`.
    pub hit_max_file: bool,
}

/// How much of a task the broker could see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    /// There was no broker.
    #[default]
    None,
    /// Some paths could not be read or followed, as in a process that forbids tracing.
    Partial,
    /// Every trapped call was examined.
    Whole,
}

/// The canonical paths of the files that a task read and changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FileLists {
    /// Files that it opened to read, or executed.
    pub read: Vec<OsString>,
    /// Files that it made, changed or removed.
    pub changed: Vec<OsString>,
    /// Whether `read` has every such file.
    pub has_all_read: bool,
    /// Whether `changed` has every such file.
    pub has_all_changed: bool,
}
