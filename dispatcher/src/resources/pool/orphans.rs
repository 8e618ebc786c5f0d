//! Killing what a dead runner leaves behind.
//!
//! The kernel kills the script's process group with its runner. Descendants that left the group
//! come to the nearest subreaper, which this makes of the dispatcher.

use std::collections::HashSet;
use std::sync::Mutex;

use anyhow::Result;
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpid, getsid};
use subagent_runner::tree;

use subagent_runner::lock;

pub struct Orphans {
    /// Children that are not orphans: runners, and those of a shell that became this process.
    known: Mutex<HashSet<Pid>>,
}

impl Orphans {
    pub fn adopt() -> Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self { known: Mutex::new(tree::children(getpid()).into_iter().collect()) })
    }

    /// Starts a child that must not be taken for an orphan.
    pub fn except<T>(
        &self,
        start: impl FnOnce() -> Result<T>,
        pid: impl Fn(&T) -> Pid,
    ) -> Result<T> {
        let mut known = lock(&self.known);
        let child = start()?;
        known.insert(pid(&child));
        Ok(child)
    }

    /// Blocks until they are gone. `runner` has been reaped.
    pub fn kill_those_of(&self, runner: Pid) {
        lock(&self.known).remove(&runner);
        loop {
            let known = lock(&self.known);
            let mut orphans = tree::children(getpid());
            // A script never shares our session, but the descendants of an inherited child do.
            orphans.retain(|&child| !known.contains(&child) && getsid(Some(child)) != getsid(None));
            for &orphan in &orphans {
                tree::kill_child(orphan);
            }
            drop(known);
            if orphans.iter().filter(|&&orphan| waitpid(orphan, None).is_ok()).count() == 0 {
                return;
            }
        }
    }
}
