//! One run of a plan on a runner: feeding its stdin, reading its pipes, and stopping it.

mod calls;
mod drain;
mod pipe;
mod stdin;

use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::FutureExt;
use subagent_runner::protocol::{Command, Ending, Launch, Limit, Report, Stop};
use subagent_runner::watch::RefusalLog;
use tokio::time::{Instant, sleep_until};

use crate::core::adapter::Collector;
use crate::core::output::{Excerpt, Routed, Router, StderrScanner, Stdout};
use crate::core::task::Task;
use crate::features::tools::{Caller, MOST_MESSAGE_BYTES};
use crate::resources::plan::Plan;
use crate::resources::pool::Slot;
use calls::Calls;
use drain::Results;
use pipe::Pipe;
use stdin::Stdin;

/// A task that ends within this time has its pipes read once, afterwards, and wakes nobody before.
const UNWATCHED: Duration = Duration::from_millis(3);
/// How long leftover processes get to close the pipes: `exec > >(tee log)` needs a moment.
const DRAIN: Duration = Duration::from_millis(200);
/// How long past its own deadlines a runner may stay silent before it is given up.
const RUNNER_PATIENCE: Duration = Duration::from_secs(10);
/// A task without tools can only report progress.
const LONGEST_PROGRESS: usize = 16 << 10;

/// How an attempt came to its end.
pub enum End {
    Ended(Box<Ending>),
    NotStarted(String),
    /// The runner died, or stopped answering, after this long.
    Lost(Duration),
}

/// All that was seen of an attempt.
pub struct Observation {
    pub end: End,
    pub collected: Collector,
    /// What leftover processes printed without ever closing the pipe.
    pub after_exit: Option<Stdout>,
    pub stderr: StderrScanner,
    /// Of stdout and of stderr.
    pub excerpts: [Excerpt; 2],
    pub calls: u64,
    /// What its tool calls were refused.
    pub refused_calls: RefusalLog,
    /// It read its input, made no call, and had a stdin that stayed open.
    pub may_await_stdin: bool,
}

/// The things that are due at some time.
#[derive(Clone, Copy)]
enum Alarm {
    WatchPipes,
    Idle,
    EndDrain,
    GiveUp,
}

#[derive(Default)]
struct Alarms([Option<(Instant, Alarm)>; 4]);

impl Alarms {
    fn set(&mut self, alarm: Alarm, after: Duration) {
        self.0[alarm as usize] = Some((Instant::now() + after, alarm));
    }

    /// Returns whether it was set.
    fn clear(&mut self, alarm: Alarm) -> bool {
        self.0[alarm as usize].take().is_some()
    }

    fn next(&self) -> (Instant, Alarm) {
        let first = self.0.iter().flatten().copied().min_by_key(|(at, _)| *at);
        first.unwrap_or_else(|| (Instant::now(), Alarm::GiveUp))
    }
}

/// A task that has been handed to its runner.
pub struct Attempt<'a> {
    task: &'a Task,
    stdin: Stdin,
    stdout: Pipe,
    stderr: Pipe,
    sorter: Sorter<'a>,
    cause: StderrScanner,
    alarms: Alarms,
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

impl<'a> Attempt<'a> {
    /// The inner error means that the runner was dead, and that another may be tried.
    pub async fn start(
        slot: &mut Slot,
        launch: Launch,
        caller: &'a Caller<'a>,
    ) -> Result<io::Result<Self>> {
        let Plan { task, mask, rpc_key, .. } = caller.plan;
        let pipes = || io::Result::Ok((io::pipe()?, Pipe::new(mask)?, Pipe::new(mask)?));
        let ((script_stdin, stdin), (mut stdout, script_stdout), (stderr, script_stderr)) =
            pipes().context("cannot make the task's pipes")?;
        let has_tools = caller.plan.makes_calls();
        let stdin = Stdin::new(stdin, task, has_tools)?;
        if has_tools {
            stdout.watch()?;
        }
        let stdio = [script_stdin.as_fd(), script_stdout.as_fd(), script_stderr.as_fd()];
        Ok(slot.launch(launch, stdio).await.map(|()| {
            let router =
                Router::new(rpc_key, if has_tools { MOST_MESSAGE_BYTES } else { LONGEST_PROGRESS });
            let sorter = Sorter { router, calls: Calls::new(caller), results: Results::new(task) };
            let (cause, alarms) = Default::default();
            Self { task, stdin, stdout, stderr, sorter, cause, alarms, is_over_limit: false }
        }))
    }

    /// The task is stopped when `cancelled` ends. Its calls in flight end with it.
    pub async fn watch(
        mut self,
        slot: &mut Slot,
        cancelled: impl Future<Output = ()>,
    ) -> Observation {
        let mut end = self.until_end(slot, cancelled).await;
        // The script took the failure for the end of its input, so its answer is void.
        if let Some(error) = self.stdin.failure() {
            end = End::NotStarted(format!("cannot read stdin: {error}"));
        }
        self.sorter.feed(self.stdout.read_pending(), true);
        self.cause.feed(self.stderr.read_pending());
        let Sorter { calls, results, .. } = self.sorter;
        let (collected, after_exit) =
            results.finish(matches!(&end, End::Ended(ending) if ending.drain_cut));
        Observation {
            end,
            collected,
            after_exit,
            stderr: self.cause,
            excerpts: [self.stdout.excerpt, self.stderr.excerpt],
            may_await_stdin: calls.count == 0 && self.stdin.is_drained(),
            calls: calls.count,
            refused_calls: calls.caller.take_refusals(),
        }
    }

    async fn until_end(&mut self, slot: &mut Slot, cancelled: impl Future<Output = ()>) -> End {
        let (task, limits, started) = (self.task, self.task.limits(), Instant::now());
        let mut cancelled = pin!(cancelled.fuse());
        self.alarms.set(Alarm::WatchPipes, UNWATCHED);
        self.alarms.set(Alarm::GiveUp, limits.timeout + limits.grace + RUNNER_PATIENCE);
        task.idle_timeout.inspect(|idle| self.alarms.set(Alarm::Idle, idle.0));
        let mut timer = pin!(sleep_until(started));
        loop {
            let (due, alarm) = self.alarms.next();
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
                    self.cause.feed(chunk);
                    self.on_activity(slot);
                }
                reply = self.sorter.calls.next_reply(), if takes_replies => {
                    self.stdin.push(&reply);
                    self.on_activity(slot);
                }
                () = self.stdin.write_some() => {}
                () = &mut cancelled => {
                    slot.tell(&Command::Stop(Stop::Cancelled));
                    self.alarms.set(Alarm::GiveUp, limits.grace + RUNNER_PATIENCE);
                }
                () = &mut timer => if !self.on_alarm(alarm, slot) {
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
        self.stdin.unsent_bytes() < MOST_MESSAGE_BYTES && !self.is_over_limit
    }

    fn is_active(&self) -> bool {
        let calls = &self.sorter.calls;
        calls.is_busy() && self.takes_replies()
            || !calls.is_full() && self.stdout.pending() + self.stderr.pending() > 0
    }

    fn on_activity(&mut self, slot: &Slot) {
        if self.alarms.clear(Alarm::Idle) {
            self.task.idle_timeout.inspect(|idle| self.alarms.set(Alarm::Idle, idle.0));
        }
        let printed = self.stdout.excerpt.total() + self.stderr.excerpt.total();
        if let Some(limit) =
            exceeded(self.task, printed, self.sorter.calls.count).filter(|_| !self.is_over_limit)
        {
            self.is_over_limit = true;
            slot.tell(&Command::Stop(Stop::Limit(limit)));
        }
    }

    /// Returns whether to go on. When this process has been suspended, every alarm is due at once,
    /// and only what waits unread shows whether the other side was silent.
    fn on_alarm(&mut self, alarm: Alarm, slot: &Slot) -> bool {
        match alarm {
            Alarm::Idle if self.is_active() => self.on_activity(slot),
            Alarm::GiveUp if slot.has_spoken() => self.alarms.set(alarm, RUNNER_PATIENCE),
            _ => {
                self.alarms.clear(alarm);
                match alarm {
                    Alarm::WatchPipes => {
                        return self.stdout.watch().and(self.stderr.watch()).is_ok();
                    }
                    Alarm::Idle => slot.tell(&Command::Stop(Stop::Stalled)),
                    Alarm::EndDrain => self.end_drain(slot),
                    Alarm::GiveUp => return false,
                }
            }
        }
        true
    }

    fn begin_drain(&mut self) {
        self.sorter.feed(self.stdout.read_pending(), true);
        self.sorter.results.mark_exit();
        self.alarms.clear(Alarm::Idle);
        self.alarms.set(Alarm::EndDrain, DRAIN);
    }

    fn end_drain(&mut self, slot: &Slot) {
        self.sorter.results.mark_release(self.stdout.has_writers());
        slot.tell(&Command::Release);
    }
}

/// The limit, of those that the dispatcher itself enforces, that these figures pass.
pub fn exceeded(task: &Task, printed: u64, calls: u64) -> Option<Limit> {
    let output = (printed > task.max_output()).then_some(Limit::MaxOutput);
    output.or((calls > task.max_calls()).then_some(Limit::MaxCalls))
}
