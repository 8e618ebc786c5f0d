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
//! A process or thread that is made during a deferral inherits the blocked signals. It is kept
//! stopped until its maker's event names it, and then gets the maker's own mask.
//!
//! A thread can have only one tracer. So other processes are never traced, and the tracer gives
//! way to any debugger that the task runs.
//!
//! `wait` reports a tracee's stops to every thread of the runner, and only the thread that seized
//! it may act on them. So the supervisor's thread does all the tracing, and the broker asks it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::caller::{Caller, HeldCall};
use super::{Answer, Reply, wake_supervisor};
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
    /// New threads that are kept at their first stop, since they may have inherited a deferral.
    held: HashMap<Pid, Stop>,
}

/// What the broker asks of the supervisor's thread, with the call that waits for it.
enum Request {
    Seize(Pid, HeldCall),
    YieldToDebugger(Pid, HeldCall),
}

#[derive(Default)]
struct Tracee {
    deferral: Option<Deferral>,
    /// The mask that it gets at its first stop, in place of the one that it has inherited.
    first_mask: Option<u64>,
    /// Its last deferral ended because the call really blocks, so the next signal may interrupt.
    is_really_blocked: bool,
    /// The `ptrace` calls that wait for it to be let go.
    wanted_by: Vec<HeldCall>,
}

struct Deferral {
    /// The thread's own signal mask.
    mask: u64,
    /// Whether the call is a fork that has not yet named its child.
    is_forking: bool,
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
        wake_supervisor();
        Ok(Reply::Answered)
    }

    /// Detaches from `thread`, and then lets the caller's `ptrace` go on.
    pub(super) fn yield_to_debugger(&self, caller: &Caller, thread: Pid) -> Answer {
        let mut state = lock(&self.state);
        if !state.task_has_begun {
            return Ok(Reply::Resume);
        }
        state.requests.push(Request::YieldToDebugger(thread, caller.hold()));
        wake_supervisor();
        Ok(Reply::Answered)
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
        if !state.has_deferred_fork() {
            for (thread, stop) in std::mem::take(&mut state.held) {
                state.go_on_from(thread, stop, &self.filter);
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
            let former = trace::id_in_event(thread).unwrap_or(thread);
            let tracee = state.tracees.remove(&former).unwrap_or_default();
            state.tracees.remove(&thread).unwrap_or_default().release_debuggers();
            tracee.detach(thread, 0);
            return;
        }
        // A thread that is not known yet has just been made by a tracee.
        if !state.tracees.contains_key(&thread) && state.has_deferred_fork() {
            state.held.insert(thread, stop);
            return;
        }
        if stop == Stop::Fork
            && let Ok(child) = trace::id_in_event(thread)
        {
            state.pass_on_mask(thread, child);
            if let Some(first_stop) = state.held.remove(&child) {
                state.go_on_from(child, first_stop, &self.filter);
            }
        }
        state.go_on_from(thread, stop, &self.filter);
    }

    pub fn on_exit(&self, thread: Pid) {
        let mut state = lock(&self.state);
        state.held.remove(&thread);
        if let Some(tracee) = state.tracees.remove(&thread) {
            tracee.release_debuggers();
        }
    }
}

impl State {
    fn go_on_from(&mut self, thread: Pid, stop: Stop, filter: &Filter) {
        let tracee = self.tracees.entry(thread).or_default();
        if let Some(mask) = tracee.first_mask.take() {
            let _ = trace::set_signal_mask(thread, mask);
        }
        let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
        if !tracee.wanted_by.is_empty() {
            self.tracees.remove(&thread).unwrap_or_default().detach(thread, signal);
            return;
        }
        match stop {
            Stop::Signal(_) => tracee.defer_if_call_would_fail(thread, filter),
            Stop::Call => tracee.end_deferral_if_call_is_over(thread),
            Stop::Group => {
                let _ = trace::listen(thread);
                return;
            }
            Stop::Exec | Stop::Fork | Stop::Other => {}
        }
        let _ = match tracee.deferral {
            Some(_) => trace::resume_until_call(thread, signal),
            None => trace::resume(thread, signal),
        };
    }

    fn has_deferred_fork(&self) -> bool {
        self.tracees.values().flat_map(|tracee| &tracee.deferral).any(|it| it.is_forking)
    }

    fn pass_on_mask(&mut self, maker: Pid, child: Pid) {
        if let Some(Tracee { deferral: Some(deferral), .. }) = self.tracees.get_mut(&maker) {
            deferral.is_forking = false;
            let mask = deferral.mask;
            self.tracees.entry(child).or_default().first_mask = Some(mask);
        }
    }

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
            self.deferral =
                Some(Deferral { mask, is_forking: is_fork(number), under_way_since: None });
        }
    }

    fn end_deferral_if_call_is_over(&mut self, thread: Pid) {
        let progress = trace::progress(thread).unwrap_or(Progress::Finished);
        // A fork waits only for its turn to be counted, and no program expects it to be interrupted.
        let is_over = |deferral: &mut Deferral| match progress {
            Progress::Entering => false,
            Progress::Interrupted => !deferral.is_forking,
            Progress::Finished => true,
        };
        if let Some(deferral) = self.deferral.take_if(is_over) {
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

fn is_fork(number: i32) -> bool {
    let name = syscalls::Sysno::new(number as usize).map(|call| call.name());
    matches!(name, Some("clone" | "fork" | "vfork"))
}
