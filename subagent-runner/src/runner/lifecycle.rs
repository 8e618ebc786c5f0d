//! Decides when to signal a task and when to stop waiting for it. This is a state machine from
//! event to action. It reads no clock and touches no process, so it can be tested with tables.

use std::time::Duration;

use crate::protocol::{Limits, Stop};

/// How long leftover processes may run after the first one has exited. The dispatcher normally
/// releases them after 200 ms, so this matters only if the dispatcher is suspended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The time from [`Lifecycle::deadline`] has come.
    Deadline,
    Stop(Stop),
    /// The first process has exited, and others remain.
    FirstExited,
    /// No process remains.
    AllExited,
    /// The dispatcher has read all that it wants.
    Released,
    /// The dispatcher is gone.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Wait,
    /// Send SIGTERM to the tree.
    Terminate,
    /// Tell the dispatcher that the first process has exited.
    AnnounceExit,
    /// Kill whatever is left, and report.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// The task is over, and leftover processes may still flush its output.
    Draining,
    /// SIGTERM was sent, and the grace period runs.
    Terminating,
}

/// Times are measured from the start of the task.
#[derive(Debug)]
pub struct Lifecycle {
    phase: Phase,
    deadline: Duration,
    grace: Duration,
    stop: Option<Stop>,
    drain_cut: bool,
}

impl Lifecycle {
    pub fn new(limits: &Limits) -> Self {
        Self {
            phase: Phase::Running,
            deadline: limits.timeout,
            grace: limits.grace,
            stop: None,
            drain_cut: false,
        }
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// The first reason for which the task was stopped.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// Whether leftover processes were killed before the dispatcher had released them.
    pub fn drain_cut(&self) -> bool {
        self.drain_cut
    }

    pub fn on(&mut self, event: Event, now: Duration) -> Action {
        use Phase::{Draining, Running, Terminating};
        match (self.phase, event) {
            (_, Event::AllExited) => Action::Finish,
            // A task that is over a limit is killed at once. It would use a grace period to take
            // more.
            (_, Event::Stop(limit @ Stop::Limit(_))) => self.finish(limit),
            (Running, Event::Deadline) => self.terminate(Stop::Timeout, now),
            (Running, Event::Stop(reason)) => self.terminate(reason, now),
            (Running, Event::FirstExited) => {
                self.phase = Draining;
                self.deadline = now + DRAIN_TIMEOUT;
                Action::AnnounceExit
            }
            (Running, Event::Abandoned) => self.finish(Stop::Cancelled),
            (Draining, Event::Released) => Action::Finish,
            (Draining, Event::Deadline | Event::Abandoned) => {
                self.drain_cut = true;
                Action::Finish
            }
            (Terminating, Event::Deadline | Event::Abandoned) => Action::Finish,
            (Draining | Terminating, Event::Stop(_) | Event::FirstExited)
            | (Running | Terminating, Event::Released) => Action::Wait,
        }
    }

    fn terminate(&mut self, reason: Stop, now: Duration) -> Action {
        self.phase = Phase::Terminating;
        self.deadline = now + self.grace;
        self.stop = Some(reason);
        Action::Terminate
    }

    fn finish(&mut self, reason: Stop) -> Action {
        self.stop.get_or_insert(reason);
        Action::Finish
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::Event::{Abandoned, AllExited, Deadline, FirstExited, Released};
    use super::*;
    use crate::protocol::Limit;

    const MEMORY: Stop = Stop::Limit(Limit::Memory);

    fn play(events: &[Event]) -> (Vec<Action>, Lifecycle) {
        let mut lifecycle = Lifecycle::new(&Limits {
            timeout: Duration::from_secs(30),
            grace: Duration::from_secs(1),
            memory: 1,
            cpu_time: None,
            processes: 1,
            max_file: None,
            max_disk: 1,
        });
        let now = Duration::from_secs(30);
        (events.iter().map(|&event| lifecycle.on(event, now)).collect(), lifecycle)
    }

    #[test]
    fn children_keep_their_grace_when_the_first_process_dies_at_once() {
        let (actions, lifecycle) = play(&[Deadline, FirstExited, Deadline]);
        assert_eq!(actions, [Terminate, Wait, Finish]);
        assert_eq!(lifecycle.deadline(), Duration::from_secs(31));
        assert_eq!(lifecycle.stop(), Some(Stop::Timeout));
    }

    #[test]
    fn a_limit_ends_the_grace_but_the_first_reason_stands() {
        let (actions, lifecycle) = play(&[Deadline, Event::Stop(MEMORY)]);
        assert_eq!(actions, [Terminate, Finish]);
        assert_eq!(lifecycle.stop(), Some(Stop::Timeout));
    }

    #[test]
    fn a_cancellation_that_loses_the_race_changes_nothing() {
        let (actions, lifecycle) = play(&[FirstExited, Event::Stop(Stop::Cancelled), Released]);
        assert_eq!(actions, [AnnounceExit, Wait, Finish]);
        assert_eq!((lifecycle.stop(), lifecycle.drain_cut()), (None, false));
    }

    #[test]
    fn leftover_processes_are_still_held_to_the_limits() {
        assert_eq!(play(&[FirstExited, Event::Stop(MEMORY)]).1.stop(), Some(MEMORY));
    }

    #[test]
    fn a_drain_that_nobody_ends_is_cut_and_is_no_timeout() {
        let (_, lifecycle) = play(&[FirstExited, Deadline]);
        assert_eq!((lifecycle.stop(), lifecycle.drain_cut()), (None, true));
    }

    #[test]
    fn a_running_task_gets_a_grace_period_unless_it_is_over_a_limit_or_abandoned() {
        for (event, action, stop) in [
            (Deadline, Terminate, Some(Stop::Timeout)),
            (Event::Stop(Stop::Stalled), Terminate, Some(Stop::Stalled)),
            (Event::Stop(Stop::Cancelled), Terminate, Some(Stop::Cancelled)),
            (Event::Stop(MEMORY), Finish, Some(MEMORY)),
            (Abandoned, Finish, Some(Stop::Cancelled)),
            (Released, Wait, None),
        ] {
            let (actions, lifecycle) = play(&[event]);
            assert_eq!(actions, [action], "{event:?}");
            assert_eq!(lifecycle.stop(), stop, "{event:?}");
        }
    }

    #[test]
    fn nothing_extends_the_grace_period_or_changes_its_reason() {
        for (event, action) in [
            (Event::Stop(Stop::Cancelled), Wait),
            (FirstExited, Wait),
            (Released, Wait),
            (Deadline, Finish),
            (Abandoned, Finish),
            (AllExited, Finish),
        ] {
            let (_, mut lifecycle) = play(&[Event::Stop(Stop::Stalled)]);
            assert_eq!(lifecycle.on(event, Duration::from_millis(30_500)), action, "{event:?}");
            assert_eq!(lifecycle.deadline(), Duration::from_secs(31), "{event:?}");
            assert_eq!(lifecycle.stop(), Some(Stop::Stalled), "{event:?}");
        }
    }

    #[test]
    fn a_drain_is_cut_only_if_the_dispatcher_did_not_end_it() {
        for (event, is_cut) in
            [(Released, false), (AllExited, false), (Deadline, true), (Abandoned, true)]
        {
            let (actions, lifecycle) = play(&[FirstExited, event]);
            assert_eq!(actions, [AnnounceExit, Finish], "{event:?}");
            assert_eq!(lifecycle.drain_cut(), is_cut, "{event:?}");
            assert_eq!(lifecycle.deadline(), Duration::from_secs(30) + DRAIN_TIMEOUT);
        }
    }

    #[test]
    fn an_abandoned_task_is_killed_without_grace() {
        assert_eq!(play(&[Abandoned]).0, [Finish]);
        assert_eq!(play(&[AllExited]).1.stop(), None);
    }
}
