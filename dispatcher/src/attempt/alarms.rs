//! The things that are due at some time during an attempt.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub enum Alarm {
    /// Start reading the pipes as output comes.
    WatchPipes,
    /// The task has reached its `idle_timeout`.
    Idle,
    /// Leftover processes have had their time to close the pipes.
    EndDrain,
    /// The runner should have reported by now.
    GiveUp,
}

#[derive(Default)]
pub struct Alarms([Option<(Instant, Alarm)>; 4]);

impl Alarms {
    pub fn set(&mut self, alarm: Alarm, after: Duration) {
        self.0[alarm as usize] = Some((Instant::now() + after, alarm));
    }

    /// Returns whether it was set.
    pub fn clear(&mut self, alarm: Alarm) -> bool {
        self.0[alarm as usize].take().is_some()
    }

    pub fn next(&self) -> (Instant, Alarm) {
        let first = self.0.iter().flatten().copied().min_by_key(|(at, _)| *at);
        first.unwrap_or_else(|| (Instant::now(), Alarm::GiveUp))
    }
}
