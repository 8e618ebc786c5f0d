//! Stdout around the moment when a task's first process exits and others still hold the pipe.
//! What they print later counts only if they then close it.

use crate::core::adapter::Collector;
use crate::core::output::{ResultScanner, Stdout};
use crate::core::task::Task;

pub struct Results {
    max_result: u64,
    all: Collector,
    /// Stdout up to the exit, and stdout since.
    split: Option<Box<(Collector, ResultScanner)>>,
    stayed_open: bool,
}

impl Results {
    pub fn new(task: &Task) -> Self {
        let max_result = task.max_result();
        let all = Collector::new(task.adapter.unwrap_or_default(), max_result);
        Self { max_result, all, split: None, stayed_open: false }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.all.feed(chunk);
        self.split.iter_mut().for_each(|split| split.1.feed(chunk));
    }

    pub fn mark_exit(&mut self) {
        self.split = Some(Box::new((self.all.clone(), ResultScanner::new(self.max_result))));
    }

    /// The leftover processes are about to be killed, which closes the pipe in any case.
    pub fn mark_release(&mut self, stayed_open: bool) {
        self.stayed_open = stayed_open;
    }

    /// Returns the stdout that counts, and any that does not. With `cut`, the leftover processes
    /// were killed before their release.
    pub fn finish(self, cut: bool) -> (Collector, Option<Stdout>) {
        match self.split {
            Some(split) if cut || self.stayed_open => (split.0, Some(split.1.finish())),
            _ => (self.all, None),
        }
    }
}
