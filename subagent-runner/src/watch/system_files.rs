//! A short-lived cache of the system files that a task is allowed to read.
//!
//! bash opens about forty such paths before its first line. Following each one again for every
//! process would cost half as much as the rest of a short task. So the answer is remembered for a
//! moment, but only under system directories that the task cannot change.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lock;
use crate::sandbox::{PathRules, Right};

const SYSTEM_PREFIXES: [&str; 6] =
    ["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/ld.so.cache"];
const LIFETIME: Duration = Duration::from_millis(200);
const MAX_PATHS: usize = 4096;

/// What a task does with a path.
#[derive(Clone, Copy)]
pub enum Use {
    Read,
    Execute,
}

/// The paths, as programs write them, that one set of rules is known to allow.
pub struct SystemFiles {
    rules: Arc<PathRules>,
    known: Mutex<Known>,
}

struct Known {
    since: Instant,
    by_use: [HashSet<OsString>; 2],
}

fn is_in_system(path: &Path) -> bool {
    SYSTEM_PREFIXES.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
}

impl SystemFiles {
    pub fn new(rules: Arc<PathRules>) -> Self {
        Self {
            rules,
            known: Mutex::new(Known { since: Instant::now(), by_use: Default::default() }),
        }
    }

    pub fn rules(&self) -> &Arc<PathRules> {
        &self.rules
    }

    pub fn contains(&self, path: &Path, usage: Use) -> bool {
        if !is_in_system(path) {
            return false;
        }
        let mut known = lock(&self.known);
        if known.since.elapsed() > LIFETIME {
            known.since = Instant::now();
            for paths in &mut known.by_use {
                paths.clear();
            }
        }
        known.by_use[usage as usize].contains(path.as_os_str())
    }

    /// Remembers `path`, which leads to the canonical `file`, or else to nothing.
    pub fn add(&self, path: &Path, file: Option<&Path>, usage: Use) {
        let is_stable = |path: &Path| {
            is_in_system(path)
                && path.iter().all(|name| name != "..")
                && !self.rules.grants(path, Right::Write)
        };
        if is_stable(path) && file.is_none_or(is_stable) {
            let paths = &mut lock(&self.known).by_use[usage as usize];
            if paths.len() < MAX_PATHS {
                paths.insert(path.into());
            }
        }
    }
}
