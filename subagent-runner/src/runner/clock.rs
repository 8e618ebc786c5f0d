//! A task's running time, which stands still while the task is paused.

use std::time::{Duration, Instant};

pub struct Clock {
    /// The start, moved forward by the length of each pause that has ended.
    started: Instant,
    paused_at: Option<Instant>,
}

impl Clock {
    pub fn since(started: Instant) -> Self {
        Self { started, paused_at: None }
    }

    pub fn elapsed(&self) -> Duration {
        self.paused_at.unwrap_or_else(Instant::now) - self.started
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    pub fn pause(&mut self) {
        self.paused_at.get_or_insert_with(Instant::now);
    }

    pub fn resume(&mut self) {
        if let Some(paused_at) = self.paused_at.take() {
            self.started += paused_at.elapsed();
        }
    }
}
