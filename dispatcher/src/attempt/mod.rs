//! One attempt: one run of a plan on a runner. It feeds the script's stdin, reads its pipes, passes
//! its calls to a [`CallHandler`], and stops it. It judges nothing, and returns what it saw.

mod alarms;
mod calls;
mod drain;
mod pipe;
mod stdin;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use alarms::{Alarm, Alarms};
use calls::Calls;
pub use calls::{AcceptedCall, CallHandler};
use drain::Results;
use futures_util::future::FutureExt;
use nix::sys::stat::fstat;
use pipe::Pipe;
pub use stdin::Input;
use stdin::Stdin;
use subagent_runner::protocol::{Command, Launch, Report, Stop};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::core::output::{Routed, Router, StderrScanner};
use crate::core::task::Limits;
use crate::core::tools::MAX_MESSAGE_BYTES;
use crate::core::verdict::{End, Observation};
use crate::resources::plan::Plan;
use crate::resources::pool::Slot;

/// A task that ends within this time has its pipes read once, afterwards, and wakes nobody before.
const UNWATCHED_TIME: Duration = Duration::from_millis(3);
/// How long leftover processes get to close the pipes: `exec > >(tee log)` needs a moment.
const DRAIN_TIME: Duration = Duration::from_millis(200);
/// How long past its own deadlines a runner may stay silent before it is given up.
const RUNNER_TIMEOUT: Duration = Duration::from_secs(10);
/// A runner that somebody has stopped enforces no limit, so it is continued this often.
const WAKE_INTERVAL: Duration = Duration::from_secs(1);
/// The longest call of a task that gets no replies, and so can only report progress.
const MAX_PROGRESS_BYTES: usize = 16 << 10;

/// Why a task was not handed to its runner.
pub enum LaunchError {
    Pipes(io::Error),
    /// Another runner may be tried.
    RunnerIsDead(io::Error),
}

/// A task that has been handed to its runner.
pub struct Attempt {
    stdin: Stdin,
    stdout: Pipe,
    stderr: Pipe,
    max_call_bytes: usize,
}

impl Attempt {
    pub async fn launch(
        slot: &mut Slot,
        plan: &Plan,
        mut launch: Launch,
        input: &Input,
    ) -> Result<Self, LaunchError> {
        let gets_replies = matches!(input, Input::LineAndReplies(_) | Input::OnlyReplies);
        launch.has_replies_fd = matches!(input, Input::OnlyReplies);
        let mut make_pipes = || {
            let (its_input, stdin) = io::pipe()?;
            let (mut stdout, its_stdout) = Pipe::new(&plan.mask)?;
            let (stderr, its_stderr) = Pipe::new(&plan.mask)?;
            if gets_replies {
                stdout.watch()?;
            }
            let max_call_bytes = if gets_replies { MAX_MESSAGE_BYTES } else { MAX_PROGRESS_BYTES };
            let attempt = Self { stdin: Stdin::new(stdin, input)?, stdout, stderr, max_call_bytes };
            let null = || File::open("/dev/null").map(OwnedFd::from);
            let (its_stdin, its_replies) = match input {
                Input::Nothing => (null()?, None),
                Input::OnlyReplies => {
                    // This is what the pipe's link in `/proc` reads, by which the helpers find it.
                    let name = format!("SUBAGENT_REPLIES=pipe:[{}]", fstat(&its_input)?.st_ino);
                    launch.env.push(CString::new(name)?);
                    (null()?, Some(its_input.into()))
                }
                _ => (its_input.into(), None),
            };
            let mut its_ends = vec![its_stdin, its_stdout.into(), its_stderr.into()];
            its_ends.extend(its_replies);
            Ok((attempt, its_ends))
        };
        let (attempt, its_ends) = make_pipes().map_err(LaunchError::Pipes)?;
        let its_ends: Vec<_> = its_ends.iter().map(AsFd::as_fd).collect();
        slot.launch(launch, &its_ends).await.map_err(LaunchError::RunnerIsDead)?;
        Ok(attempt)
    }

    /// Follows the task to its end, and stops it if `cancel` fires. Calls in flight end with it.
    /// `helper` gives the pid of each process that `handler` starts to work for the task.
    pub async fn watch(
        self,
        slot: &mut Slot,
        plan: &Plan,
        handler: &dyn CallHandler,
        helper: watch::Receiver<u32>,
        cancel: &CancellationToken,
    ) -> Observation {
        let limits = plan.task.limits;
        let mut watcher = Watcher {
            limits,
            stdin: self.stdin,
            stdout: self.stdout,
            stderr: self.stderr,
            sorter: Sorter {
                router: Router::new(&plan.rpc_key, self.max_call_bytes),
                calls: Calls::new(handler, &plan.rpc_key, limits.max_calls),
                results: Results::new(plan.task.adapter, limits.max_result),
            },
            stderr_scanner: StderrScanner::default(),
            alarms: Alarms::default(),
            helper,
            is_over_limit: false,
        };
        let end = watcher.until_end(slot, cancel).await;
        watcher.into_observation(end)
    }
}

struct Watcher<'a> {
    limits: Limits,
    stdin: Stdin,
    stdout: Pipe,
    stderr: Pipe,
    sorter: Sorter<'a>,
    stderr_scanner: StderrScanner,
    alarms: Alarms,
    helper: watch::Receiver<u32>,
    is_over_limit: bool,
}

/// Sorts stdout into calls and the rest.
struct Sorter<'a> {
    router: Router,
    calls: Calls<'a>,
    results: Results,
}

impl Sorter<'_> {
    /// With `is_last`, no more of the current line is to come.
    fn feed(&mut self, chunk: &[u8], is_last: bool) {
        let mut take = |routed: Routed<'_>| match routed {
            Routed::Data(bytes) => self.results.feed(bytes),
            Routed::Call(line) => self.calls.accept(line),
            Routed::Oversized(start) => self.calls.refuse_oversized(start),
        };
        self.router.feed(chunk, &mut take);
        if is_last {
            self.router.finish(&mut take);
        }
    }
}

impl Watcher<'_> {
    async fn until_end(&mut self, slot: &mut Slot, cancel: &CancellationToken) -> End {
        let started = Instant::now();
        let Limits { timeout, grace, .. } = self.limits;
        self.alarms.set(Alarm::WatchPipes, UNWATCHED_TIME);
        self.alarms.set(Alarm::GiveUp, timeout + grace + RUNNER_TIMEOUT);
        self.alarms.set(Alarm::WakeRunner, timeout.min(WAKE_INTERVAL));
        self.restart_idle_clock();
        let mut cancelled = pin!(cancel.cancelled().fuse());
        let mut timer = pin!(sleep_until(started));
        loop {
            let (deadline, alarm) = self.alarms.next();
            let due = deadline.due();
            if timer.deadline() != due {
                timer.as_mut().reset(due);
            }
            let takes_replies = self.takes_replies();
            tokio::select! {
                report = slot.report() => match report {
                    Ok(Report::Exited) => self.begin_drain(),
                    Ok(Report::Ended(ending)) => return End::Ended(ending),
                    Ok(Report::NotStarted(why)) => return End::NotStarted(why),
                    Err(_) => return End::Lost(started.elapsed()),
                },
                chunk = self.stdout.read(), if !self.sorter.calls.is_full() => {
                    self.sorter.feed(chunk, false);
                    self.on_activity(slot);
                }
                chunk = self.stderr.read() => {
                    self.stderr_scanner.feed(chunk);
                    self.on_activity(slot);
                }
                reply = self.sorter.calls.next_reply(), if takes_replies => {
                    self.stdin.push(&reply);
                    self.on_activity(slot);
                }
                () = self.stdin.write_some() => {}
                Ok(()) = self.helper.changed() => {
                    slot.tell(&Command::AddHelper(*self.helper.borrow() as i32));
                }
                () = &mut cancelled => {
                    slot.tell(&Command::Stop(Stop::Cancelled));
                    self.alarms.set(Alarm::GiveUp, grace + RUNNER_TIMEOUT);
                }
                () = &mut timer => if deadline.has_passed() && !self.on_alarm(alarm, slot) {
                    return End::Lost(started.elapsed());
                },
            }
            if self.stdout.is_closed()
                && self.stderr.is_closed()
                && self.alarms.clear(Alarm::EndDrain)
            {
                self.end_drain(slot);
            }
        }
    }

    /// The calls of a script that does not read its replies are held back.
    fn takes_replies(&self) -> bool {
        self.stdin.unsent_bytes() < MAX_MESSAGE_BYTES && !self.is_over_limit
    }

    fn is_active(&self) -> bool {
        let calls = &self.sorter.calls;
        calls.is_busy() && self.takes_replies()
            || !calls.is_full() && self.stdout.pending() + self.stderr.pending() > 0
    }

    fn restart_idle_clock(&mut self) {
        if let Some(idle_timeout) = self.limits.idle_timeout {
            self.alarms.set(Alarm::Idle, idle_timeout);
        }
    }

    fn on_activity(&mut self, slot: &Slot) {
        if self.alarms.clear(Alarm::Idle) {
            self.restart_idle_clock();
        }
        let printed_bytes = self.stdout.excerpt.total() + self.stderr.excerpt.total();
        if !self.is_over_limit
            && let Some(limit) = self.limits.exceeded_by(printed_bytes, self.sorter.calls.count)
        {
            self.is_over_limit = true;
            slot.tell(&Command::Stop(Stop::Limit(limit)));
        }
    }

    /// Returns whether to go on. After SIGSTOP, which cannot be caught, every alarm is due at once,
    /// and only what waits unread shows whether the other side was silent.
    fn on_alarm(&mut self, alarm: Alarm, slot: &Slot) -> bool {
        self.alarms.clear(alarm);
        match alarm {
            Alarm::WatchPipes => return self.stdout.watch().and(self.stderr.watch()).is_ok(),
            Alarm::Idle if self.is_active() => self.restart_idle_clock(),
            Alarm::Idle => slot.tell(&Command::Stop(Stop::Stalled)),
            Alarm::EndDrain => self.end_drain(slot),
            Alarm::WakeRunner => {
                slot.wake();
                self.alarms.set(alarm, WAKE_INTERVAL);
            }
            Alarm::GiveUp if slot.has_spoken() => self.alarms.set(alarm, RUNNER_TIMEOUT),
            Alarm::GiveUp => return false,
        }
        true
    }

    fn begin_drain(&mut self) {
        self.sorter.feed(self.stdout.read_pending(), true);
        self.sorter.results.mark_exit();
        self.alarms.clear(Alarm::Idle);
        self.alarms.set(Alarm::EndDrain, DRAIN_TIME);
    }

    fn end_drain(&mut self, slot: &Slot) {
        self.sorter.results.mark_release(self.stdout.has_writers());
        slot.tell(&Command::Release);
    }

    fn into_observation(mut self, mut end: End) -> Observation {
        // The script took the failure for the end of its input, so its answer is void.
        if let Some(error) = self.stdin.failure() {
            end = End::NotStarted(format!("cannot read stdin: {error}"));
        }
        self.sorter.feed(self.stdout.read_pending(), true);
        self.stderr_scanner.feed(self.stderr.read_pending());
        let Sorter { calls, results, .. } = self.sorter;
        let drain_was_cut = matches!(&end, End::Ended(ending) if ending.drain_cut);
        let (collected, after_exit) = results.finish(drain_was_cut);
        Observation {
            end,
            collected,
            after_exit,
            stderr: self.stderr_scanner,
            stdout_excerpt: self.stdout.excerpt,
            stderr_excerpt: self.stderr.excerpt,
            calls: calls.count,
            may_await_stdin: calls.count == 0 && self.stdin.is_drained(),
        }
    }
}
