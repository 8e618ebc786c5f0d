//! The runner's connection to the dispatcher. Waiting on it also waits for signals.

use std::io::{self, Stdin};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use serde::de::DeserializeOwned;

use crate::protocol::Report;
use crate::wire::{Inbox, Outgoing};

pub struct Link {
    socket: Stdin,
    inbox: Inbox,
    signals: SignalFd,
    closed: bool,
    paused: bool,
}

impl Link {
    /// Blocks every signal, so call it before starting a thread.
    pub fn new() -> io::Result<Self> {
        SigSet::all().thread_set_mask()?;
        let handled = [SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP];
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&SigSet::from_iter(handled), flags)?;
        let inbox = Inbox::default();
        Ok(Self { socket: io::stdin(), inbox, signals, closed: false, paused: false })
    }

    /// Whether the task is to be paused. The dispatcher asks for that with SIGTSTP, and ends it with
    /// SIGCONT, which also wakes a runner that somebody has stopped.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether the dispatcher has gone, or a signal has asked the runner to exit.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Sleeps until the dispatcher sends something, `also` becomes readable, a child changes state,
    /// or the timeout passes.
    pub fn wait(&mut self, timeout: Option<Duration>, also: Option<BorrowedFd<'_>>) {
        let signals = self.signals.as_fd();
        let mut sources = [signals, also.unwrap_or(signals), self.socket.as_fd()]
            .map(|source| PollFd::new(source, PollFlags::POLLIN));
        let watched = if self.closed { &mut sources[..2] } else { &mut sources[..] };
        let polled = ppoll(watched, timeout.map(Into::into), None);
        self.closed |= polled.is_err_and(|errno| errno != Errno::EINTR);
        let [signalled, _, readable] = sources.map(|source| source.any().unwrap_or(true));
        if signalled && let Ok(Some(signal)) = self.signals.read_signal() {
            match Signal::try_from(signal.ssi_signo as i32) {
                Ok(SIGCHLD) => {}
                Ok(SIGTSTP) => self.paused = true,
                Ok(SIGCONT) => self.paused = false,
                _ => self.closed = true,
            }
        }
        if readable {
            self.closed |= self.inbox.fill(self.socket.as_fd()).is_err();
        }
    }

    /// A message that has already arrived.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.inbox.take()
    }

    pub fn take_fds(&mut self) -> Vec<OwnedFd> {
        self.inbox.take_fds()
    }

    /// Waits for the next message. `before_sleep` runs before each sleep, and may return a timeout
    /// for that sleep.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        mut before_sleep: impl FnMut() -> Option<Duration>,
    ) -> io::Result<T> {
        while !self.closed {
            if let Some(message) = self.take()? {
                return Ok(message);
            }
            self.wait(before_sleep(), None);
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn send(&self, report: &Report) -> io::Result<()> {
        Outgoing::new(report, &[])?.send(self.socket.as_fd())
    }
}
