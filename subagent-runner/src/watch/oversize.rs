//! Detecting that a task hit `max_file` even though it did not die of it.
//!
//! Python and Node ignore SIGXFSZ, and a shell outlives the child that got it. So the kernel's
//! limit is set one byte above `max_file`, and a file of exactly that size is the evidence. Only
//! the files that this task has opened for writing are looked at, since another task may have hit
//! the same limit in the same directory.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 100_000;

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
