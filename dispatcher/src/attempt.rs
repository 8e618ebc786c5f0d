//! One run of a plan on a runner: feeding its stdin, reading its pipes, and stopping it.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{FutureExt, OptionFuture};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use subagent_runner::protocol::{Command, Ending, Launch, Limit, Report, Stop};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep_until};

use crate::output::{ResultScanner, StderrScanner, Stdout};
use crate::pool::Slot;
use crate::{CancellationToken, Task};

/// How long leftover processes get to close the pipes: `exec > >(tee log)` needs a moment.
const DRAIN: Duration = Duration::from_millis(200);
/// How long past its own deadlines a runner may stay silent before it is given up.
const RUNNER_PATIENCE: Duration = Duration::from_secs(10);
/// Every pipe holds at least this much, so writing it cannot block.
const PIPE_BUF: usize = 4096;
const READ_BYTES: usize = 64 << 10;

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
    pub stdout: Stdout,
    pub stderr: StderrScanner,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
}

/// A task that has been handed to its runner.
pub struct Attempt {
    stdin: Option<PipeWriter>,
    stdout: Pipe,
    stderr: Pipe,
}

/// The dispatcher's end of a script's stdout or stderr.
struct Pipe {
    receiver: pipe::Receiver,
    chunk: Vec<u8>,
    total: u64,
    is_open: bool,
}

/// The stdout of a task whose first process has exited while others hold the pipe.
struct Drain {
    at_exit: ResultScanner,
    later: ResultScanner,
    /// Set on release: whether the pipe had closed by then.
    closed_in_time: Option<bool>,
    until: Instant,
}

impl Attempt {
    /// The inner error means that the runner was dead, and that another may be tried.
    pub async fn start(slot: &mut Slot, launch: Launch, task: &Task) -> Result<io::Result<Self>> {
        let pipes = || io::Result::Ok((io::pipe()?, Pipe::new()?, Pipe::new()?));
        let ((script_stdin, mut stdin), (stdout, script_stdout), (stderr, script_stderr)) =
            pipes().context("cannot make the task's pipes")?;
        let input = input_line(task);
        let stdin = if task.inherit_stdin {
            // Through a pipe, so that the script never holds a terminal or a socket. A read of
            // stdin cannot be cancelled, so the thread is never waited for.
            std::thread::Builder::new()
                .spawn(move || io::copy(&mut io::stdin().lock(), &mut stdin))?;
            None
        } else if input.len() <= PIPE_BUF {
            stdin.write_all(&input).map(|()| None)?
        } else {
            Some(stdin)
        };
        let stdio = [script_stdin.as_fd(), script_stdout.as_fd(), script_stderr.as_fd()];
        Ok(slot.launch(launch, stdio).await.map(|()| Self { stdin, stdout, stderr }))
    }

    pub async fn watch(
        self,
        slot: &mut Slot,
        task: &Task,
        cancel: &CancellationToken,
    ) -> Observation {
        let Self { stdin, mut stdout, mut stderr } = self;
        let (mut result, mut cause) =
            (ResultScanner::new(task.max_result()), StderrScanner::default());
        let mut feeding = pin!(OptionFuture::from(stdin.map(|stdin| feed(stdin, task))).fuse());
        let mut cancelled = pin!(cancel.cancelled().fuse());
        let (started, limits) = (Instant::now(), task.limits());
        let mut give_up = started + limits.timeout + limits.grace + RUNNER_PATIENCE;
        let mut idle_until = task.idle_timeout.map(|span| started + span.0);
        let mut timer = pin!(sleep_until(give_up));
        let mut drain: Option<Drain> = None;
        let mut flooded = false;

        let end = loop {
            let draining = drain.as_ref().filter(|drain| drain.closed_in_time.is_none());
            let wake = [idle_until, draining.map(|drain| drain.until)]
                .into_iter()
                .flatten()
                .fold(give_up, Ord::min);
            if timer.deadline() != wake {
                timer.as_mut().reset(wake);
            }
            let before = stdout.total + stderr.total;
            let mut timer_fired = false;
            tokio::select! {
                report = slot.report() => match report {
                    Ok(Report::Exited) => {
                        stdout.read_pending(|chunk| result.feed(chunk));
                        drain = Some(Drain::new(&result, task));
                        idle_until = None;
                    }
                    Ok(Report::Ended(ending)) => break End::Ended(ending),
                    Ok(Report::NotStarted(why)) => break End::NotStarted(why),
                    Err(_) => break End::Lost(started.elapsed()),
                },
                chunk = stdout.read(), if stdout.is_open => {
                    result.feed(chunk);
                    drain.iter_mut().for_each(|drain| drain.later.feed(chunk));
                }
                chunk = stderr.read(), if stderr.is_open => cause.feed(chunk),
                _ = &mut feeding => {}
                () = &mut cancelled => {
                    slot.tell(&Command::Stop(Stop::Cancelled));
                    give_up = give_up.min(Instant::now() + limits.grace + RUNNER_PATIENCE);
                }
                () = &mut timer => timer_fired = true,
            }

            // After this process was suspended the timer is due, and the pipes tell the truth.
            let total = stdout.total + stderr.total;
            if total > before || timer_fired && stdout.pending() + stderr.pending() > 0 {
                idle_until = idle_until.and(task.idle_timeout).map(|span| Instant::now() + span.0);
            } else if timer_fired && idle_until.take_if(|until| *until == wake).is_some() {
                slot.tell(&Command::Stop(Stop::Stalled));
            }
            if total > task.max_output() && !std::mem::replace(&mut flooded, true) {
                slot.tell(&Command::Stop(Stop::Limit(Limit::MaxOutput)));
            }
            if let Some(drain) = drain.as_mut().filter(|drain| drain.closed_in_time.is_none())
                && (timer_fired || !stdout.is_open && !stderr.is_open)
            {
                drain.closed_in_time = Some(!stdout.is_open);
                slot.tell(&Command::Release);
            } else if timer_fired && wake == give_up {
                if !slot.has_spoken() {
                    break End::Lost(started.elapsed());
                }
                give_up = Instant::now() + RUNNER_PATIENCE;
            }
        };

        stdout.read_pending(|chunk| {
            result.feed(chunk);
            drain.iter_mut().for_each(|drain| drain.later.feed(chunk));
        });
        stderr.read_pending(|chunk| cause.feed(chunk));
        let cut = matches!(&end, End::Ended(ending) if ending.drain_cut);
        let conclusion = match drain {
            Some(drain) if cut || drain.closed_in_time == Some(false) => {
                drain.at_exit.finish().followed_by(&drain.later.finish())
            }
            _ => result.finish(),
        };
        Observation {
            end,
            stdout: conclusion,
            stderr: cause,
            stdout_bytes: stdout.total,
            stderr_bytes: stderr.total,
        }
    }
}

fn input_line(task: &Task) -> Vec<u8> {
    [task.input.as_ref().map_or("{}", |input| input.as_str()).as_bytes(), b"\n"].concat()
}

/// A script need not read its input, so a failure to write it is no error.
async fn feed(stdin: PipeWriter, task: &Task) -> io::Result<()> {
    pipe::Sender::from_owned_fd(stdin.into())?.write_all(&input_line(task)).await
}

impl Drain {
    fn new(so_far: &ResultScanner, task: &Task) -> Self {
        let later = ResultScanner::new(task.max_result());
        Self { at_exit: so_far.clone(), later, closed_in_time: None, until: Instant::now() + DRAIN }
    }
}

impl Pipe {
    fn new() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer): (PipeReader, _) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let receiver = pipe::Receiver::from_owned_fd_unchecked(OwnedFd::from(reader))?;
        Ok((
            Self { receiver, chunk: Vec::with_capacity(READ_BYTES), total: 0, is_open: true },
            writer,
        ))
    }

    /// Waits for the next bytes, which are none at the end. It is safe to cancel.
    async fn read(&mut self) -> &[u8] {
        self.chunk.clear();
        self.is_open = matches!(self.receiver.read_buf(&mut self.chunk).await, Ok(1..));
        self.total += self.chunk.len() as u64;
        &self.chunk
    }

    fn pending(&self) -> u64 {
        if self.is_open { rustix::io::ioctl_fionread(&self.receiver).unwrap_or(0) } else { 0 }
    }

    /// Reads what is in the pipe at this moment, and no more.
    fn read_pending(&mut self, take: impl FnOnce(&[u8])) {
        self.chunk.clear();
        self.chunk.resize(self.pending() as usize, 0);
        if !self.chunk.is_empty() {
            let length = rustix::io::read(&self.receiver, &mut self.chunk[..]).unwrap_or(0);
            self.total += length as u64;
            take(&self.chunk[..length]);
        }
    }
}
