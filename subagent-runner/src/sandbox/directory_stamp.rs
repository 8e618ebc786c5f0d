//! Noticing that a directory's entries have changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A directory, and when it had last changed before it was listed.
#[derive(Debug)]
pub struct DirectoryStamp {
    directory: PathBuf,
    changed_at: Option<(i64, i64)>,
}

impl DirectoryStamp {
    /// Take it before the directory is listed.
    pub fn of(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), changed_at: changed_at(directory) }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Whether no entry has been added, removed or replaced since.
    pub fn is_unchanged(&self) -> bool {
        changed_at(&self.directory) == self.changed_at
    }
}

fn changed_at(directory: &Path) -> Option<(i64, i64)> {
    directory.metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}
