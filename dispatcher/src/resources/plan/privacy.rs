//! The files that no task may read, which grow in number as tasks with secret files arrive.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use subagent_runner::lock;
use subagent_runner::sandbox::{HeadStart, Policy};

pub struct Privacy {
    temp_root: PathBuf,
    /// The dispatcher's state, and what its tools and MCP servers keep secret.
    own_files: Vec<PathBuf>,
    withheld: Mutex<Withheld>,
    /// The policy, and how many files were withheld when it was made.
    policy: Mutex<(Arc<Policy>, usize)>,
}

#[derive(Default)]
struct Withheld {
    files: BTreeSet<PathBuf>,
    /// The last list that was added. The tasks of a batch mostly bring the very same.
    last_added: Arc<[PathBuf]>,
}

impl Privacy {
    pub fn new(temp_root: &Path, own_files: Vec<PathBuf>, head_start: HeadStart) -> Self {
        let policy = Policy::new(temp_root, &own_files, Some(head_start));
        Self {
            temp_root: temp_root.to_owned(),
            own_files,
            withheld: Mutex::default(),
            policy: Mutex::new((policy.into(), 0)),
        }
    }

    /// Hides these files from every task that is planned from now on. It does not block.
    pub fn withhold(&self, files: &Arc<[PathBuf]>) {
        let mut withheld = lock(&self.withheld);
        if !Arc::ptr_eq(&withheld.last_added, files) {
            // A name such as `/dev/stdin` means another file in each process.
            let is_own_descriptor = |file: &PathBuf| {
                ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|own| file.starts_with(own))
            };
            withheld.files.extend(files.iter().filter(|file| !is_own_descriptor(file)).cloned());
            withheld.last_added = Arc::clone(files);
        }
    }

    pub fn is_withheld(&self, file: &Path) -> bool {
        lock(&self.withheld).files.contains(file)
    }

    pub fn policy(&self) -> Arc<Policy> {
        let mut current = lock(&self.policy);
        let withheld = lock(&self.withheld);
        let count = withheld.files.len();
        if current.1 != count {
            let files: Vec<_> = self.own_files.iter().chain(&withheld.files).cloned().collect();
            drop(withheld);
            *current = (Policy::new(&self.temp_root, &files, None).into(), count);
        }
        Arc::clone(&current.0)
    }
}
