//! Stdout around the moment when a task's first process exits and others still hold the pipe.
//! What they print later counts only if they then close it.

use crate::core::adapter::Collector;
use crate::core::output::{ResultScanner, Stdout};
use crate::core::task::Adapter;

pub struct Results {
    max_result: u64,
    all: Collector,
    split: Option<Box<SplitAtExit>>,
    stayed_open: bool,
}

struct SplitAtExit {
    before: Collector,
    after: ResultScanner,
}

impl Results {
    pub fn new(adapter: Adapter, max_result: u64) -> Self {
        Self {
            max_result,
            all: Collector::new(adapter, max_result),
            split: None,
            stayed_open: false,
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.all.feed(chunk);
        if let Some(split) = &mut self.split {
            split.after.feed(chunk);
        }
    }

    pub fn mark_exit(&mut self) {
        let after = ResultScanner::new(self.max_result);
        self.split = Some(Box::new(SplitAtExit { before: self.all.clone(), after }));
    }

    /// Call it just before the leftover processes are killed, which closes the pipe in any case.
    pub fn mark_release(&mut self, stayed_open: bool) {
        self.stayed_open = stayed_open;
    }

    /// Returns the stdout that counts, and any that does not. With `was_cut`, the leftover processes
    /// were killed before their release.
    pub fn finish(self, was_cut: bool) -> (Collector, Option<Stdout>) {
        match self.split {
            Some(split) if was_cut || self.stayed_open => {
                (split.before, Some(split.after.finish()))
            }
            _ => (self.all, None),
        }
    }
}
