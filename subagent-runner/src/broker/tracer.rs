//! Keeping signals from making trapped calls fail.
//!
//! A trapped call waits for the broker, and a signal ends that wait. If the signal's handler lacks
//! `SA_RESTART`, the call then fails with EINTR, which no program expects of `stat` or `kill`.
//! dash has such a handler for SIGCHLD, and Perl and Python install no other kind.
//!
//! So the runner traces a process from when it installs such a handler until it executes another
//! program. When a signal interrupts a trapped call there, the tracer defers the signal:
//!
//! 1. It blocks all of the thread's signals. The kernel queues the signal again, and restarts the
//!    call, since no handler has run.
//! 2. When the call returns, it restores the thread's mask, and the signal is delivered.
//! 3. If the call really blocks, as opening a named pipe can, it restores the mask after
//!    [`MAX_DEFERRAL`], and the signal interrupts the call as it would outside.
//!
//! A thread can have only one tracer. So other processes are never traced, and the tracer gives
//! way to any debugger that the task runs.
//!
//! `wait` reports a tracee's stops to every thread of the runner, and only the thread that seized
//! it may act on them. So the supervisor's thread does all the tracing, and the broker asks it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::caller::{Caller, HeldCall};
use super::{Answer, Reply};
use crate::sandbox::Filter;
use crate::sys::trace::{self, Progress, Stop};
use crate::tree::TaskTree;
use crate::{lock, procfs};

/// How long a signal waits for a call that the kernel or the broker is carrying out. A connection
/// on loopback must be made within this even on a busy machine.
const MAX_DEFERRAL: Duration = Duration::from_millis(50);

pub struct Tracer {
    filter: Arc<Filter>,
    tree: TaskTree,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Whether the task's first process has been started, or is about to be. Before that, the
    /// supervisor is busy and cannot answer requests.
    task_has_begun: bool,
    requests: Vec<Request>,
    tracees: HashMap<Pid, Tracee>,
    /// Threads that a debugger has asked for, or that cannot be traced.
    never_traced: HashSet<Pid>,
}

/// What the broker asks of the supervisor's thread, with the call that waits for it.
enum Request {
    Seize(Pid, HeldCall),
    YieldToDebugger(Pid, HeldCall),
}

#[derive(Default)]
struct Tracee {
    deferral: Option<Deferral>,
    /// Its last deferral ended because the call really blocks, so the next signal may interrupt.
    is_really_blocked: bool,
    /// The `ptrace` calls that wait for it to be let go.
    wanted_by: Vec<HeldCall>,
}

struct Deferral {
    /// The thread's own signal mask.
    mask: u64,
    /// When the call stopped waiting for the broker.
    under_way_since: Option<Instant>,
}

/// These run on the broker's threads.
impl Tracer {
    pub(super) fn new(filter: Arc<Filter>, tree: TaskTree) -> Self {
        Self { filter, tree, state: Mutex::default() }
    }

    /// `rt_sigaction`, with a new action.
    pub(super) fn on_new_handler(&self, caller: &Caller) -> Answer {
        let thread = caller.thread();
        let mut state = lock(&self.state);
        let is_known = state.tracees.contains_key(&thread) || state.never_traced.contains(&thread);
        if is_known || !state.task_has_begun || !installs_interrupting_handler(caller) {
            return Ok(Reply::Resume);
        }
        state.requests.push(Request::Seize(thread, caller.hold()));
        wake_supervisor()
    }

    /// Detaches from `thread`, and then lets the caller's `ptrace` go on.
    pub(super) fn yield_to_debugger(&self, caller: &Caller, thread: Pid) -> Answer {
        let mut state = lock(&self.state);
        if !state.task_has_begun {
            return Ok(Reply::Resume);
        }
        state.requests.push(Request::YieldToDebugger(thread, caller.hold()));
        wake_supervisor()
    }

    /// Notes that a thread's call no longer waits for the broker to look at it.
    pub(super) fn on_call_under_way(&self, thread: Pid) {
        if let Some(tracee) = lock(&self.state).tracees.get_mut(&thread) {
            tracee.is_really_blocked = false;
            if let Some(deferral) = &mut tracee.deferral {
                deferral.under_way_since = Some(Instant::now());
            }
        }
    }
}

/// These run on the supervisor's thread. A request to a thread that has been killed fails, and
/// `wait` then reports its end, so such failures are ignored.
impl Tracer {
    /// Call it just before the task's first process is started.
    pub fn begin(&self) {
        lock(&self.state).task_has_begun = true;
    }

    /// Carries out the broker's requests, and ends deferrals that have lasted too long. Returns how
    /// soon it must be called again.
    pub fn run_pending(&self) -> Option<Duration> {
        let mut state = lock(&self.state);
        for request in std::mem::take(&mut state.requests) {
            match request {
                Request::Seize(thread, call) => {
                    state.seize_process_of(thread, &self.tree);
                    call.resume();
                }
                Request::YieldToDebugger(thread, call) => {
                    state.never_traced.insert(thread);
                    match trace::interrupt(thread) {
                        Ok(()) => state.tracees.entry(thread).or_default().wanted_by.push(call),
                        Err(_) => call.resume(),
                    }
                }
            }
        }
        let mut next = None;
        for (&thread, tracee) in &state.tracees {
            let Some(deferral) = &tracee.deferral else { continue };
            if deferral.under_way_since.is_some_and(|since| since.elapsed() >= MAX_DEFERRAL) {
                let _ = trace::interrupt(thread);
            }
            next = Some(MAX_DEFERRAL / 5);
        }
        next
    }

    pub fn on_stop(&self, thread: Pid, stop: Stop) {
        let mut state = lock(&self.state);
        if stop == Stop::Exec {
            // The thread has taken the id of its process's first thread, which has gone.
            let former = trace::id_before_exec(thread).unwrap_or(thread);
            let tracee = state.tracees.remove(&former).unwrap_or_default();
            state.tracees.remove(&thread).unwrap_or_default().release_debuggers();
            tracee.detach(thread, 0);
            return;
        }
        // A thread that is not known yet has just been made by a tracee.
        let tracee = state.tracees.entry(thread).or_default();
        let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
        if !tracee.wanted_by.is_empty() {
            state.tracees.remove(&thread).unwrap_or_default().detach(thread, signal);
            return;
        }
        match stop {
            Stop::Signal(_) => tracee.defer_if_call_would_fail(thread, &self.filter),
            Stop::Call => tracee.end_deferral_if_call_is_over(thread),
            Stop::Group => {
                let _ = trace::listen(thread);
                return;
            }
            Stop::Exec | Stop::Other => {}
        }
        let _ = match tracee.deferral {
            Some(_) => trace::resume_until_call(thread, signal),
            None => trace::resume(thread, signal),
        };
    }

    pub fn on_exit(&self, thread: Pid) {
        if let Some(tracee) = lock(&self.state).tracees.remove(&thread) {
            tracee.release_debuggers();
        }
    }
}

impl State {
    /// Traces every thread of the caller's process, because a signal handler applies to all of
    /// them.
    fn seize_process_of(&mut self, caller: Pid, tree: &TaskTree) {
        // A warm interpreter is never traced. It outlives the task, and nobody would resume it
        // after a stop.
        if tree.contains(caller) != Some(true) || trace::seize(caller).is_err() {
            self.never_traced.insert(caller);
            return;
        }
        self.tracees.insert(caller, Tracee::default());
        // A thread that has not been seized yet can make another meanwhile.
        let mut found_more = true;
        while std::mem::take(&mut found_more) {
            for thread in procfs::threads_of(caller) {
                let is_known =
                    self.tracees.contains_key(&thread) || self.never_traced.contains(&thread);
                if !is_known && trace::seize(thread).is_ok() {
                    self.tracees.insert(thread, Tracee::default());
                    found_more = true;
                }
            }
        }
    }
}

impl Tracee {
    fn defer_if_call_would_fail(&mut self, thread: Pid, filter: &Filter) {
        if self.deferral.is_some() || std::mem::take(&mut self.is_really_blocked) {
            return;
        }
        if let Some((number, args)) = trace::call_to_restart(thread)
            && filter.action(number, &args).is_trapped()
            && let Ok(mask) = trace::signal_mask(thread)
            && trace::set_signal_mask(thread, u64::MAX).is_ok()
        {
            self.deferral = Some(Deferral { mask, under_way_since: None });
        }
    }

    fn end_deferral_if_call_is_over(&mut self, thread: Pid) {
        let progress = trace::progress(thread).unwrap_or(Progress::Finished);
        if let Some(deferral) = self.deferral.take_if(|_| progress != Progress::Entering) {
            let _ = trace::set_signal_mask(thread, deferral.mask);
            self.is_really_blocked =
                progress == Progress::Interrupted && deferral.under_way_since.is_some();
        }
    }

    fn detach(self, thread: Pid, signal: i32) {
        if let Some(deferral) = &self.deferral {
            let _ = trace::set_signal_mask(thread, deferral.mask);
        }
        let _ = trace::detach(thread, signal);
        self.release_debuggers();
    }

    fn release_debuggers(self) {
        for call in self.wanted_by {
            call.resume();
        }
    }
}

/// Whether the new action is a handler without `SA_RESTART`.
fn installs_interrupting_handler(caller: &Caller) -> bool {
    // The kernel's `struct sigaction` begins with the handler and the flags.
    let Ok(action) = caller.value::<16>(caller.word(1)) else { return false };
    let [handler, flags] = [0, 1].map(|index| usize::from_ne_bytes(action.as_chunks().0[index]));
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && flags & libc::SA_RESTART as usize == 0
}

/// The supervisor already wakes for SIGCHLD.
fn wake_supervisor() -> Answer {
    kill(Pid::this(), Signal::SIGCHLD).map(|()| Reply::Answered)
}
