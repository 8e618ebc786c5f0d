//! Pausing all tasks while this process is suspended, as by Ctrl-Z, and a clock that pauses too.
//!
//! A suspension is of the whole process, so this state is shared by all its dispatchers.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use subagent_runner::lock;
use tokio::time::{Instant, sleep_until};

struct State {
    /// Each is a child that has not been reaped, so its pid cannot be another process's.
    runners: BTreeSet<Pid>,
    paused_for: Duration,
}

/// It is held during a pause, so a thread that wakes afterwards cannot read a stale clock.
static STATE: Mutex<State> =
    Mutex::new(State { runners: BTreeSet::new(), paused_for: Duration::ZERO });

pub fn add_runner(runner: Pid) {
    lock(&STATE).runners.insert(runner);
}

/// Call it before the runner is reaped.
pub fn remove_runner(runner: Pid) {
    lock(&STATE).runners.remove(&runner);
}

/// Continues a runner, in case somebody has stopped it.
pub fn wake(runner: Pid) {
    if lock(&STATE).runners.contains(&runner) {
        let _ = kill(runner, Signal::SIGCONT);
    }
}

/// Pauses every task on this machine and its time limits, for as long as `suspend` takes. That is
/// to stop this process, and to return once it has been continued.
pub fn with_tasks_paused(suspend: impl FnOnce()) {
    let mut state = lock(&STATE);
    let tell_runners = |signal| {
        for &runner in &state.runners {
            let _ = kill(runner, signal);
        }
    };
    let began = Instant::now();
    tell_runners(Signal::SIGTSTP);
    suspend();
    tell_runners(Signal::SIGCONT);
    state.paused_for += began.elapsed();
}

/// A time that is due later by the length of each pause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        let paused_for = lock(&STATE).paused_for;
        Self(Instant::now() + duration - paused_for)
    }

    /// When it is due, unless there is another pause.
    pub fn due(self) -> Instant {
        self.0 + lock(&STATE).paused_for
    }

    pub fn has_passed(self) -> bool {
        self.due() <= Instant::now()
    }

    pub async fn wait(self) {
        while !self.has_passed() {
            sleep_until(self.due()).await;
        }
    }
}

/// What `work` gives, unless that takes longer than `duration` without the pauses.
pub async fn timeout<T>(duration: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = Deadline::after(duration).wait() => None,
    }
}
