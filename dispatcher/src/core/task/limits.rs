//! A task's limits, and their defaults.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use subagent_runner::protocol::{self, Limit};

const GIB: u64 = 1 << 30;
/// The default `timeout` of a task with a goal.
pub const GOAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The default `idle_timeout` of a task with a goal.
pub(super) const GOAL_IDLE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Each field is the [`super::Task`] field of the same name. `None` means that there is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Duration,
    pub grace: Duration,
    pub idle_timeout: Option<Duration>,
    pub memory: u64,
    pub cpu_time: Option<Duration>,
    pub processes: u32,
    pub max_output: u64,
    pub max_file: Option<u64>,
    pub max_disk: u64,
    pub max_result: u64,
    pub max_calls: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        timeout: Duration::from_secs(30),
        grace: Duration::from_secs(1),
        idle_timeout: None,
        memory: GIB,
        cpu_time: None,
        processes: 256,
        max_output: GIB,
        max_file: None,
        max_disk: 4 * GIB,
        max_result: 1 << 20,
        max_calls: 1000,
    };

    /// The limits that the runner enforces. The dispatcher, which reads the pipes, enforces the rest.
    pub fn for_runner(&self) -> protocol::Limits {
        let Self { timeout, grace, memory, cpu_time, processes, max_file, max_disk, .. } = *self;
        protocol::Limits { timeout, grace, memory, cpu_time, processes, max_file, max_disk }
    }

    /// The limit that a task has passed by printing this many bytes and making this many calls.
    pub fn exceeded_by(&self, printed_bytes: u64, calls: u64) -> Option<Limit> {
        if printed_bytes > self.max_output {
            Some(Limit::MaxOutput)
        } else if calls > self.max_calls {
            Some(Limit::MaxCalls)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_may_be_reached_but_not_passed() {
        let limits = Limits { max_output: 10, max_calls: 2, ..Limits::DEFAULT };
        assert_eq!(limits.exceeded_by(10, 2), None);
        assert_eq!(limits.exceeded_by(11, 2), Some(Limit::MaxOutput));
        assert_eq!(limits.exceeded_by(10, 3), Some(Limit::MaxCalls));
    }
}
