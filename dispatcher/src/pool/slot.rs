//! One runner process, its socket and its directory.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};

use anyhow::{Context, Result};
use nix::unistd::Pid;
use subagent_runner::protocol::{Command, Launch, RUNNER_NAME, Report, Setup};
use subagent_runner::sandbox::{Access, Network};
use subagent_runner::tmpdir;
use subagent_runner::wire::{Inbox, Outgoing};
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::plan::script::CODE_FILE;
use crate::plan::{Plan, Sandbox};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Ready,
    Busy,
    /// It has no task, and must not get another.
    Spent,
}

pub struct Slot {
    runner: Child,
    socket: UnixStream,
    inbox: Inbox,
    directory: PathBuf,
    state: State,
    has_code: bool,
    /// Building a ruleset costs half as much as a shell task, so the last one is kept.
    ruleset: Option<(Access, bool, OwnedFd)>,
}

impl Slot {
    pub fn start(executable: &Path, directory: PathBuf, descriptors: u64) -> Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        DirBuilder::new().mode(0o700).create(&directory)?;
        DirBuilder::new().mode(0o700).create(directory.join(tmpdir::NAME))?;
        let setup = Setup { slot: directory.clone().into(), descriptors };
        Outgoing::new(&setup, &[])?.send(ours.as_fd())?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let runner = process::Command::new(executable)
            .arg0(RUNNER_NAME)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        tracing::debug!(runner = runner.id(), "started a runner");
        let (inbox, state) = (Inbox::default(), State::New);
        Ok(Self { runner, socket, inbox, directory, state, has_code: false, ruleset: None })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.runner.id() as i32)
    }

    pub fn is_new(&self) -> bool {
        self.state == State::New
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::New | State::Ready)
    }

    /// A runner that was asked to exit takes its directory with it.
    pub fn is_alive(&mut self) -> bool {
        if !self.directory.exists() {
            self.state = State::Spent;
        }
        self.is_ready()
    }

    /// Readies the slot for `plan`, and returns the message that starts it.
    pub fn prepare(&mut self, plan: &Plan, library: &Path) -> Result<Launch> {
        let code_file = self.directory.join(CODE_FILE);
        match &plan.invocation.code {
            Some(code) => fs::write(code_file, code),
            None if self.has_code => fs::remove_file(code_file),
            None => Ok(()),
        }
        .context("cannot write to the scratch directory")?;
        self.has_code = plan.invocation.code.is_some();

        if let Some(Sandbox { landlock_abi, access, network, .. }) = &plan.sandbox {
            let open = *network == Network::Open;
            if !self.ruleset.as_ref().is_some_and(|kept| (&kept.0, kept.1) == (access, open)) {
                let ruleset = access.ruleset(*landlock_abi, open, &self.directory, library);
                self.ruleset =
                    Some((access.clone(), open, ruleset.context("cannot build the sandbox")?));
            }
        }
        plan.launch(&self.directory)
    }

    /// Starts the task. An error means that the runner is dead and the task has not started.
    pub async fn launch(&mut self, launch: Launch, stdio: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        self.state = State::Busy;
        let ruleset = self.ruleset.as_ref().filter(|_| launch.sandbox.is_some());
        let fds: Vec<_> = stdio.into_iter().chain(ruleset.map(|kept| kept.2.as_fd())).collect();
        let mut message = Outgoing::new(&Command::Launch(Box::new(launch)), &fds)?;
        match message.send(self.socket.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.socket.async_io(Interest::WRITABLE, || message.send(self.socket.as_fd())).await
            }
            sent => sent,
        }
    }

    /// Sends a short command. A runner that has died is noticed by [`Self::report`].
    pub fn tell(&self, command: &Command) {
        let _ =
            Outgoing::new(command, &[]).and_then(|mut message| message.send(self.socket.as_fd()));
    }

    /// Waits for the runner's next report. It is safe to cancel.
    pub async fn report(&mut self) -> io::Result<Report> {
        loop {
            if let Some(report) = self.inbox.take()? {
                self.state = match &report {
                    Report::Exited => State::Busy,
                    Report::Ended(ending) if !ending.reusable => State::Spent,
                    Report::Ended(_) | Report::NotStarted(_) => State::Ready,
                };
                return Ok(report);
            }
            self.socket
                .async_io(Interest::READABLE, || self.inbox.fill(self.socket.as_fd()))
                .await?;
        }
    }

    /// Whether a report is waiting to be read.
    pub fn has_spoken(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

    pub fn kill(&mut self) {
        let _ = self.runner.kill();
    }

    pub fn kill_and_wait(&mut self) {
        self.kill();
        let _ = self.runner.wait();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.state == State::Busy {
            // The future that ran its task was dropped. Only the runner can find all of the task.
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
            let _ = self.runner.wait();
        }
        self.kill_and_wait();
        let _ = tmpdir::remove_tree(&self.directory);
    }
}
