//! The files that hold one task's secrets, and so must be hidden from the batch's other tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::core::task::Task;

/// For each such file, how many tasks have its secrets.
#[derive(Default)]
pub struct SecretFiles {
    counts: BTreeMap<PathBuf, usize>,
    /// Files with several secrets, of which no one task has all.
    private: BTreeSet<PathBuf>,
}

impl SecretFiles {
    /// Counts a task. `written_in` is a file that spells out some of its secrets.
    pub fn add(&mut self, task: &Task, written_in: Option<&Path>) {
        let mut files: Vec<_> = task.secret_files().chain(written_in.map(Path::to_owned)).collect();
        files.sort_unstable();
        files.dedup();
        for file in files {
            *self.counts.entry(file).or_default() += 1;
        }
    }

    pub fn add_private(&mut self, file: &Path) {
        self.private.insert(file.to_owned());
    }

    /// Hiding a file takes a rule for each of its neighbours, so it is spared for those that every
    /// task has: the files of `defaults`, and those that were counted `task_count` times.
    pub fn into_withheld(self, defaults: &Task, task_count: Option<usize>) -> Withheld {
        let common: Vec<PathBuf> = defaults.secret_files().collect();
        let is_private =
            |(file, count): &(PathBuf, usize)| Some(*count) != task_count && !common.contains(file);
        let files = self.counts.into_iter().filter(is_private).map(|(file, _)| file);
        let files = files.chain(self.private).collect();
        let is_complete = task_count.is_some();
        Withheld { files, common, is_complete }
    }
}

/// The files to hide. Tasks from stdin add theirs as they arrive.
pub struct Withheld {
    files: Arc<[PathBuf]>,
    common: Vec<PathBuf>,
    is_complete: bool,
}

impl Withheld {
    /// All that must be hidden by the time that `task` starts.
    pub fn up_to(&mut self, task: &Task) -> Arc<[PathBuf]> {
        if !self.is_complete {
            for file in task.secret_files().filter(|file| !self.common.contains(file)) {
                if !self.files.contains(&file) {
                    self.files = self.files.iter().cloned().chain([file]).collect();
                }
            }
        }
        Arc::clone(&self.files)
    }
}
