//! Finding the files that code changed, by looking at all that it may write, before and after.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::plan::Plan;

/// A walk of this many takes about a second.
const MOST_ENTRIES: usize = 500_000;

/// No call sets the time of a file's last change, so code cannot hide one.
type Stamp = Option<(u64, u64, i64, i64)>;

pub struct Snapshot {
    stamps: HashMap<PathBuf, Stamp>,
    is_whole: bool,
}

impl Snapshot {
    /// `None` unless the task runs code for a model subagent, and may write.
    pub async fn before(plan: &Plan) -> Option<Self> {
        let runs_code = plan.task.goal.is_none() || plan.task.with.is_some();
        plan.task.ledger.as_ref().filter(|_| runs_code)?;
        let roots = [
            &plan.writable[..],
            Vec::from_iter(plan.sandbox.is_none().then(|| plan.cwd.clone())).as_slice(),
        ]
        .concat();
        roots.first()?;
        tokio::task::spawn_blocking(|| Self::of(roots)).await.ok()
    }

    pub async fn record_changes(self, plan: &Plan) {
        let Some(after) = Self::before(plan).await else { return };
        let is_whole = self.is_whole && after.is_whole;
        let differs = |(path, stamp): &(&PathBuf, &Stamp), other: &Self| {
            other.stamps.get(*path).map_or(other.is_whole, |other| other != *stamp)
        };
        let gone = self.stamps.iter().filter(|entry| differs(entry, &after));
        let made = after.stamps.iter().filter(|entry| differs(entry, &self));
        let mut changed: Vec<&PathBuf> = gone.chain(made).map(|(path, _)| path).collect();
        changed.sort_unstable();
        changed.dedup();
        // Without a sandbox, code can write anywhere.
        plan.record_changes(&changed, is_whole && plan.sandbox.is_some());
    }

    fn of(mut pending: Vec<PathBuf>) -> Self {
        let mut snapshot = Self { stamps: HashMap::new(), is_whole: true };
        while let Some(path) = pending.pop() {
            let Ok(of) = path.symlink_metadata() else { continue };
            if of.is_dir() {
                let room = MOST_ENTRIES.saturating_sub(snapshot.stamps.len() + pending.len());
                let entries = path.read_dir().map(|all| {
                    all.flatten().take(room).map(|entry| entry.path()).collect::<Vec<_>>()
                });
                snapshot.is_whole &= entries.as_ref().is_ok_and(|entries| entries.len() < room);
                pending.extend(entries.into_iter().flatten());
            }
            // A directory's own times change with its entries, which speak for themselves.
            let stamp = (!of.is_dir()).then(|| (of.ino(), of.size(), of.ctime(), of.ctime_nsec()));
            snapshot.stamps.insert(path, stamp);
        }
        snapshot
    }
}
