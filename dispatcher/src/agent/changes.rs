//! Finding the files that code changed, by looking at all that it may write, before and after.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::plan::Plan;

/// A walk of this many takes about a second, and its snapshot 60 MB.
const MOST_ENTRIES: usize = 500_000;

/// For each set of writable places, how much of a subagent's code is running there. Code that
/// overlaps shares one snapshot.
#[derive(Debug, Default)]
pub struct Watches(Mutex<HashMap<Vec<PathBuf>, (usize, Snapshot)>>);

#[derive(Debug, Default)]
struct Snapshot {
    stamps: HashMap<PathBuf, [u64; 3]>,
    is_whole: bool,
}

/// If the task runs code for a model subagent, puts what changed during `running` in its ledger.
pub async fn watch_writes<T>(plan: &Plan, running: impl Future<Output = T>) -> T {
    let runs_code = plan.task.goal.is_none() || plan.task.with.is_some();
    let Some(Watches(watches)) =
        plan.task.ledger.as_ref().filter(|_| runs_code).map(|ledger| &ledger.watches)
    else {
        return running.await;
    };
    plan.record_unseen();
    let mut roots = plan.writable.clone();
    roots.extend(plan.sandbox.is_none().then(|| plan.cwd.clone()));
    {
        let mut watches = watches.lock().await;
        let (users, snapshot) = watches.entry(roots.clone()).or_default();
        if *users == 0 {
            let roots = roots.clone();
            *snapshot = spawn_blocking(|| Snapshot::of(roots)).await.unwrap_or_default();
        }
        *users += 1;
    }
    let done = running.await;
    let mut watches = watches.lock().await;
    if let Some((users, snapshot)) = watches.get_mut(&roots) {
        *users -= 1;
        if *users == 0 {
            let before = std::mem::take(snapshot);
            let (changed, are_all) =
                spawn_blocking(|| before.changes(roots)).await.unwrap_or_default();
            // Without a sandbox, code can write anywhere.
            plan.record_changes(&changed, are_all && plan.sandbox.is_some());
        }
    }
    done
}

impl Snapshot {
    fn of(roots: Vec<PathBuf>) -> Self {
        let mut stamps = HashMap::new();
        let is_whole = walk(roots, |path, of| _ = stamps.insert(path, stamp(of)));
        Self { stamps, is_whole }
    }

    /// What has been made, changed or removed since, and whether that is all of it.
    fn changes(mut self, roots: Vec<PathBuf>) -> (Vec<PathBuf>, bool) {
        let mut changed = Vec::new();
        let is_whole = walk(roots, |path, of| {
            if self.stamps.remove(&path).map_or(self.is_whole, |before| before != stamp(of)) {
                changed.push(path);
            }
        });
        changed.extend(self.stamps.into_keys().filter(|_| is_whole));
        changed.sort_unstable();
        (changed, is_whole && self.is_whole)
    }
}

/// No call sets the time of a file's last change, so code cannot hide one. A directory's changes
/// with its entries, which speak for themselves.
fn stamp(of: &Metadata) -> [u64; 3] {
    match of.is_dir() {
        true => [of.mode(), of.uid(), of.gid()].map(u64::from),
        false => [of.ino() ^ of.size().rotate_left(32), of.ctime() as u64, of.ctime_nsec() as u64],
    }
}

/// Returns whether it saw everything.
fn walk(mut pending: Vec<PathBuf>, mut visit: impl FnMut(PathBuf, &Metadata)) -> bool {
    // One grant may lie inside another.
    pending.sort_unstable();
    pending.dedup_by(|root, kept| root.starts_with(kept));
    let (mut room, mut is_whole) = (MOST_ENTRIES, true);
    while let Some(path) = pending.pop() {
        let listing = |of: Metadata| {
            let before = pending.len();
            if of.is_dir() {
                pending.extend(path.read_dir()?.flatten().take(room).map(|entry| entry.path()));
            }
            room -= pending.len() - before;
            Ok(of)
        };
        match path.symlink_metadata().and_then(listing) {
            Ok(of) => visit(path, &of),
            Err(error) => is_whole &= error.kind() == ErrorKind::NotFound,
        }
    }
    is_whole && room > 0
}
