//! The files that a task reads and changes, for a model subagent's evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::FileLists;
use crate::sandbox::is_within;

const MAX_READ: usize = 1000;
/// A build touches many files that it then leaves as they were, or removes again.
const MAX_TOUCHED: usize = 20_000;

/// All paths are canonical.
pub struct UsedFiles {
    /// Reads under these are not listed, because every program makes them as it starts.
    background: Vec<OsString>,
    tmpdir: PathBuf,
    read: BTreeSet<OsString>,
    /// Each file that the task may have changed, as it was just before the first such call.
    touched: BTreeMap<OsString, Option<Stamp>>,
}

/// What identifies one version of a file. No system call can set the ctime, so a task cannot hide a
/// change.
#[derive(PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_at: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        let changed_at = (metadata.ctime(), metadata.ctime_nsec());
        Some(Self { inode: metadata.ino(), size: metadata.size(), changed_at })
    }
}

impl UsedFiles {
    pub fn new(background: Vec<OsString>, tmpdir: &Path) -> Self {
        Self { background, tmpdir: tmpdir.into(), read: BTreeSet::new(), touched: BTreeMap::new() }
    }

    pub fn add_read(&mut self, file: &Path) {
        let is_background = self.background.iter().any(|root| is_within(file, root.as_ref()));
        if !is_background && !is_within(file, &self.tmpdir) && self.read.len() < MAX_READ {
            self.read.insert(file.into());
        }
    }

    /// Call it before the call that may change the file.
    pub fn add_touched(&mut self, file: &Path) {
        if !is_within(file, &self.tmpdir) && self.touched.len() < MAX_TOUCHED {
            self.touched.entry(file.into()).or_insert_with(|| Stamp::of(file));
        }
    }

    /// `saw_every_call` is false if some of the task's calls were not watched.
    pub fn into_lists(self, saw_every_call: bool) -> FileLists {
        let has_all_read = saw_every_call && self.read.len() < MAX_READ;
        let has_all_changed = saw_every_call && self.touched.len() < MAX_TOUCHED;
        let touched = self.touched.into_iter();
        let changed = touched.filter(|(file, before)| Stamp::of(file.as_ref()) != *before);
        FileLists {
            read: self.read.into_iter().collect(),
            changed: changed.map(|(file, _)| file).collect(),
            has_all_read,
            has_all_changed,
        }
    }
}
