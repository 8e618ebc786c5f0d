//! Detecting that a task hit `max_file` even though it did not die of it.
//!
//! Python and Node ignore SIGXFSZ, and a shell outlives the child that got it. So the kernel's
//! limit is set one byte above `max_file`, and a file of exactly that size is the evidence.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const MAX_ENTRIES: usize = 20_000;
/// File times come from a clock that lags by up to a scheduler tick.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// Whether a file under `roots` was stopped at the limit during the last `elapsed`.
pub fn found_under(roots: &[OsString], size_limit: u64, elapsed: Duration) -> bool {
    let since = SystemTime::now() - elapsed - CLOCK_SLACK;
    let mut pending: Vec<PathBuf> = roots.iter().map(PathBuf::from).collect();
    let mut budget = MAX_ENTRIES;
    while let Some(path) = pending.pop() {
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        if metadata.is_dir() {
            let before = pending.len();
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take(budget).map(|entry| entry.path()));
            budget -= pending.len() - before;
        } else if metadata.len() == size_limit
            && metadata.modified().is_ok_and(|modified| modified >= since)
        {
            return true;
        }
    }
    false
}
