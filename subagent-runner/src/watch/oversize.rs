//! Detecting that a task hit `max_file` even though it did not die of it.
//!
//! Python and Node ignore SIGXFSZ, and a shell outlives the child that got it. So the kernel's
//! limit is set one byte above `max_file`, and a file of exactly that size is the evidence. Only
//! the files that this task has opened for writing are looked at, since another task may have hit
//! the same limit in the same directory.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const MAX_FILES: usize = 100_000;
/// File times come from a clock that lags by up to a scheduler tick.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

pub struct Oversize {
    /// The task's `RLIMIT_FSIZE`.
    size_limit: u64,
    written: HashSet<PathBuf>,
    is_certain: bool,
}

impl Oversize {
    pub fn new(size_limit: u64) -> Self {
        Self { size_limit, written: HashSet::new(), is_certain: false }
    }

    pub fn add_written(&mut self, file: &Path) {
        if self.written.len() < MAX_FILES {
            self.written.insert(file.to_owned());
        }
    }

    /// Notes that a file of this size is opened to append. Past the limit, every write to it fails.
    pub fn add_appended(&mut self, bytes: u64) {
        self.is_certain |= bytes >= self.size_limit;
    }

    /// Notes that a file of this size is about to be removed, and the evidence with it.
    pub fn add_removed(&mut self, file: &Path, bytes: u64) {
        self.is_certain |= self.written.remove(file) && bytes == self.size_limit;
    }

    pub fn was_hit(&self) -> bool {
        let is_at_limit =
            |file: &PathBuf| file.symlink_metadata().is_ok_and(|of| of.len() == self.size_limit);
        self.is_certain || self.written.iter().any(is_at_limit)
    }
}

/// Whether any file under `roots` was stopped at the limit during the last `elapsed`. For a task that
/// is not watched, there is no better evidence.
pub fn is_found_under(roots: &[OsString], size_limit: u64, elapsed: Duration) -> bool {
    let since = SystemTime::now() - elapsed - CLOCK_SLACK;
    let mut pending: Vec<PathBuf> = roots.iter().map(PathBuf::from).collect();
    let mut entries_left = MAX_FILES;
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        if metadata.is_dir() {
            let before = pending.len();
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take(entries_left).map(|entry| entry.path()));
            entries_left -= pending.len() - before;
        } else if metadata.len() == size_limit
            && metadata.modified().is_ok_and(|modified| modified >= since)
        {
            return true;
        }
    }
    false
}
