//! One run of a plan on a runner: feeding its stdin, reading its pipes, and stopping it.

mod drain;
mod pipe;

use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{FutureExt, OptionFuture};
use subagent_runner::protocol::{Command, Ending, Launch, Limit, Report, Stop};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::time::{Instant, sleep_until};

use crate::adapter::Collector;
use crate::output::{Excerpt, StderrScanner, Stdout};
use crate::plan::Plan;
use crate::pool::Slot;
use crate::{CancellationToken, Task, text};
use drain::Results;
use pipe::Pipe;

/// A task that ends within this time has its pipes read once, afterwards, and wakes nobody before.
const UNWATCHED: Duration = Duration::from_millis(3);
/// How long leftover processes get to close the pipes: `exec > >(tee log)` needs a moment.
const DRAIN: Duration = Duration::from_millis(200);
/// How long past its own deadlines a runner may stay silent before it is given up.
const RUNNER_PATIENCE: Duration = Duration::from_secs(10);
/// Every pipe holds at least this much, so writing it cannot block.
const PIPE_BUF: usize = 4096;

/// How an attempt came to its end.
pub enum End {
    Ended(Ending),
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
    /// Still to be given the input, which is too large to write at once.
    stdin: Option<PipeWriter>,
    stdin_failure: Option<mpsc::Receiver<io::Error>>,
    stdout: Pipe,
    stderr: Pipe,
    results: Results,
    cause: StderrScanner,
    alarms: Alarms,
    flooded: bool,
}

impl<'a> Attempt<'a> {
    /// The inner error means that the runner was dead, and that another may be tried.
    pub async fn start(
        slot: &mut Slot,
        launch: Launch,
        plan: &'a Plan,
    ) -> Result<io::Result<Self>> {
        let Plan { task, mask, .. } = plan;
        let pipes = || io::Result::Ok((io::pipe()?, Pipe::new(mask)?, Pipe::new(mask)?));
        let ((script_stdin, mut stdin), (stdout, script_stdout), (stderr, script_stderr)) =
            pipes().context("cannot make the task's pipes")?;
        let (input, mut stdin_failure) = (input_line(task), None);
        let stdin = if task.inherit_stdin {
            stdin_failure = Some(pass_stdin(stdin)?);
            None
        } else if input.len() <= PIPE_BUF {
            stdin.write_all(&input)?;
            drop(stdin);
            None
        } else {
            Some(stdin)
        };
        let stdio = [script_stdin.as_fd(), script_stdout.as_fd(), script_stderr.as_fd()];
        Ok(slot.launch(launch, stdio).await.map(|()| Self {
            task,
            stdin,
            stdin_failure,
            stdout,
            stderr,
            results: Results::new(task),
            cause: StderrScanner::default(),
            alarms: Alarms::default(),
            flooded: false,
        }))
    }

    pub async fn watch(mut self, slot: &mut Slot, cancel: &CancellationToken) -> Observation {
        let mut end = self.until_end(slot, cancel).await;
        // The script took the failure for the end of its input, so its answer is void.
        if let Some(error) = self.stdin_failure.and_then(|failure| failure.try_recv().ok()) {
            end = End::NotStarted(format!("cannot read stdin: {error}"));
        }
        self.results.feed(self.stdout.read_pending());
        self.cause.feed(self.stderr.read_pending());
        let drain_cut = matches!(&end, End::Ended(ending) if ending.drain_cut);
        let (collected, after_exit) = self.results.finish(drain_cut);
        let excerpts = [self.stdout.excerpt, self.stderr.excerpt];
        Observation { end, collected, after_exit, stderr: self.cause, excerpts }
    }

    async fn until_end(&mut self, slot: &mut Slot, cancel: &CancellationToken) -> End {
        let (task, limits, started) = (self.task, self.task.limits(), Instant::now());
        let mut feeding =
            pin!(OptionFuture::from(self.stdin.take().map(|to| feed(to, task))).fuse());
        let mut cancelled = pin!(cancel.cancelled().fuse());
        self.alarms.set(Alarm::WatchPipes, UNWATCHED);
        self.alarms.set(Alarm::GiveUp, limits.timeout + limits.grace + RUNNER_PATIENCE);
        task.idle_timeout.inspect(|idle| self.alarms.set(Alarm::Idle, idle.0));
        let mut timer = pin!(sleep_until(started));
        loop {
            let (due, alarm) = self.alarms.next();
            if timer.deadline() != due {
                timer.as_mut().reset(due);
            }
            tokio::select! {
                report = slot.report() => match report {
                    Ok(Report::Exited) => self.begin_drain(),
                    Ok(Report::Ended(ending)) => return End::Ended(ending),
                    Ok(Report::NotStarted(why)) => return End::NotStarted(why),
                    Err(_) => return End::Lost(started.elapsed()),
                },
                chunk = self.stdout.read() => {
                    self.results.feed(chunk);
                    self.on_output(slot);
                }
                chunk = self.stderr.read() => {
                    self.cause.feed(chunk);
                    self.on_output(slot);
                }
                _ = &mut feeding => {}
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

    fn on_output(&mut self, slot: &Slot) {
        if self.alarms.clear(Alarm::Idle) {
            self.task.idle_timeout.inspect(|idle| self.alarms.set(Alarm::Idle, idle.0));
        }
        if self.stdout.excerpt.total() + self.stderr.excerpt.total() > self.task.max_output()
            && !self.flooded
        {
            self.flooded = true;
            slot.tell(&Command::Stop(Stop::Limit(Limit::MaxOutput)));
        }
    }

    /// Returns whether to go on. When this process has been suspended, every alarm is due at once,
    /// and only what waits unread shows whether the other side was silent.
    fn on_alarm(&mut self, alarm: Alarm, slot: &Slot) -> bool {
        match alarm {
            Alarm::Idle if self.stdout.pending() + self.stderr.pending() > 0 => {
                self.on_output(slot)
            }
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
        self.results.feed(self.stdout.read_pending());
        self.results.mark_exit();
        self.alarms.clear(Alarm::Idle);
        self.alarms.set(Alarm::EndDrain, DRAIN);
    }

    fn end_drain(&mut self, slot: &Slot) {
        self.results.mark_release(self.stdout.has_writers());
        slot.tell(&Command::Release);
    }
}

fn input_line(task: &Task) -> Vec<u8> {
    [task.input.as_ref().map_or("{}", |input| input.as_str()).as_bytes(), b"\n"].concat()
}

/// Copies our stdin through a pipe, so that the script never holds a terminal or a socket. A read
/// of stdin cannot be cancelled, so the thread is never waited for.
fn pass_stdin(mut to: PipeWriter) -> io::Result<mpsc::Receiver<io::Error>> {
    let (failed, failure) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut from = io::BufReader::with_capacity(64 << 10, text::Stdin);
        match io::copy(&mut from, &mut to) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(failed.send(error)),
            _ => {}
        }
    })?;
    Ok(failure)
}

/// A script need not read its input, so a failure to write it is no error.
async fn feed(stdin: PipeWriter, task: &Task) -> io::Result<()> {
    Sender::from_owned_fd(stdin.into())?.write_all(&input_line(task)).await
}
