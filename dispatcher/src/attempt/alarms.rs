//! The things that are due at some time during an attempt.

use std::time::Duration;

use crate::resources::pause::Deadline;

#[derive(Clone, Copy)]
pub enum Alarm {
    /// Start reading the pipes as output comes.
    WatchPipes,
    /// The task has reached its `idle_timeout`.
    Idle,
    /// Leftover processes have had their time to close the pipes.
    EndDrain,
    /// Continue the runner, in case it has been stopped.
    WakeRunner,
    /// The runner should have reported by now.
    GiveUp,
}

#[derive(Default)]
pub struct Alarms([Option<(Deadline, Alarm)>; 5]);

impl Alarms {
    pub fn set(&mut self, alarm: Alarm, after: Duration) {
        self.0[alarm as usize] = Some((Deadline::after(after), alarm));
    }

    /// Returns whether it was set.
    pub fn clear(&mut self, alarm: Alarm) -> bool {
        self.0[alarm as usize].take().is_some()
    }

    pub fn next(&self) -> (Deadline, Alarm) {
        let first = self.0.iter().flatten().copied().min_by_key(|(at, _)| *at);
        first.unwrap_or_else(|| (Deadline::after(Duration::ZERO), Alarm::GiveUp))
    }
}
