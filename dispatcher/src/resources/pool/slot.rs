//! One runner process, its socket and its directory.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::unistd::Pid;
use subagent_runner::protocol::{Command, Launch, RUNNER_NAME, Report, Setup};
use subagent_runner::sandbox::{Access, PathRules, Rules, Variant};
use subagent_runner::tmpdir;

use super::{Channel, Scratch};
use crate::resources::pause;
use crate::resources::plan::script::CODE_FILE;
use crate::resources::plan::{Library, Plan, Sandbox};
use crate::resources::queue::{Permit, Queue};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Ready,
    Busy,
    /// It has no task, and must not get another.
    Spent,
}

/// Landlock rules, and what they were built from.
struct Ruleset {
    access: Access,
    open_network: bool,
    rules: Rules,
    is_known_to_runner: bool,
}

pub struct Slot {
    runner: Child,
    channel: Channel,
    scratch: Arc<Scratch>,
    directory: PathBuf,
    state: State,
    has_code: bool,
    /// Building a ruleset costs half as much as a shell task, so the last one is kept.
    ruleset: Option<Ruleset>,
    warm_permits: Queue,
    /// It holds one of `warm_permits` from when its runner may keep warm interpreters.
    warm_permit: Option<Permit>,
}

impl Slot {
    pub(super) fn start(
        executable: &Path,
        scratch: Arc<Scratch>,
        number: u64,
        descriptors: u64,
        warm_permits: Queue,
    ) -> Result<Self> {
        let directory = scratch.path().join(number.to_string());
        DirBuilder::new().mode(0o700).create(&directory)?;
        DirBuilder::new().mode(0o700).create(directory.join(tmpdir::NAME))?;
        let (runner, channel) = Channel::spawn(executable, RUNNER_NAME, false)?;
        tracing::debug!(runner = runner.id(), "started a runner");
        let slot = Self {
            runner,
            channel,
            scratch,
            directory,
            state: State::New,
            has_code: false,
            ruleset: None,
            warm_permits,
            warm_permit: None,
        };
        pause::add_runner(slot.pid());
        slot.channel.send_now(&Setup { slot: slot.directory.clone().into(), descriptors })?;
        Ok(slot)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn library(&self) -> &Arc<Library> {
        &self.scratch.library
    }

    /// Whether it is in this scratch directory, and no cleaner has removed its `TMPDIR`.
    pub(super) fn is_whole_in(&self, scratch: &Arc<Scratch>) -> bool {
        Arc::ptr_eq(&self.scratch, scratch) && self.directory.join(tmpdir::NAME).exists()
    }

    /// The rules that [`Self::prepare`] built.
    pub fn rules(&self) -> Option<&Rules> {
        self.ruleset.as_ref().map(|kept| &kept.rules)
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

    /// Notices a runner that has been told to exit, by the directory that it takes with it.
    pub fn check_alive(&mut self) {
        if !self.directory.exists() {
            self.state = State::Spent;
        }
    }

    /// Keeps it from getting another task.
    pub fn retire(&mut self) {
        self.state = State::Spent;
    }

    pub fn may_be_warm(&self) -> bool {
        self.warm_permit.is_some()
    }

    /// Readies the slot for `plan`, and returns the message that starts it. It blocks.
    pub fn prepare(&mut self, plan: &Plan) -> Result<Launch> {
        let code_file = self.directory.join(CODE_FILE);
        match &plan.invocation.code {
            Some(code) => overwrite(&code_file, code),
            None if self.has_code && code_file.exists() => fs::remove_file(code_file),
            None => Ok(()),
        }
        .context("cannot write to the scratch directory")?;
        self.has_code = plan.invocation.code.is_some();

        if let Some(Sandbox { variant, access, .. }) = &plan.sandbox {
            if self.is_new() {
                self.tell(&Command::Expect(*variant));
            }
            let Variant { landlock_abi, open_network, .. } = *variant;
            let fits = |kept: &Ruleset| kept.access == *access && kept.open_network == open_network;
            if !self.ruleset.as_ref().is_some_and(fits) {
                let rules = access
                    .ruleset(landlock_abi, open_network, &self.directory, plan.library.path())
                    .context("cannot build the sandbox")?;
                let access = access.clone();
                self.ruleset =
                    Some(Ruleset { access, open_network, rules, is_known_to_runner: false });
            }
        }
        plan.launch(&self.directory)
    }

    /// The digest of its rules, if it is, or can become, one of the slots that stay warm.
    pub fn keep_warm(&mut self) -> Option<u64> {
        if self.warm_permit.is_none() {
            self.warm_permit = Some(self.warm_permits.try_take()?);
        }
        Some(self.rules().map_or(0, |rules| rules.digest))
    }

    /// Starts the task. An error means that the runner is dead and the task has not started.
    pub async fn launch(
        &mut self,
        mut launch: Launch,
        streams: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.state = State::Busy;
        let mut fds = streams.to_vec();
        if let (Some(confinement), Some(kept)) = (&mut launch.sandbox, &mut self.ruleset) {
            if !std::mem::replace(&mut kept.is_known_to_runner, true) {
                confinement.rules = Some(PathRules::clone(&kept.rules.paths));
            }
            fds.push(kept.rules.fd.as_fd());
        }
        self.channel.send(&Command::Launch(Box::new(launch)), &fds).await
    }

    /// Sends a short command. A runner that has died is noticed by [`Self::report`].
    pub fn tell(&self, command: &Command) {
        let _ = self.channel.send_now(command);
    }

    /// Continues the runner, in case somebody has stopped it.
    pub fn wake(&self) {
        pause::wake(self.pid());
    }

    /// Waits for the runner's next report. It is safe to cancel.
    pub async fn report(&mut self) -> io::Result<Report> {
        let report = self.channel.receive().await?;
        self.state = match &report {
            Report::Exited => State::Busy,
            Report::Ended(ending) if !ending.reusable => State::Spent,
            Report::Ended(_) | Report::NotStarted(_) => State::Ready,
        };
        Ok(report)
    }

    /// Whether a report is waiting to be read.
    pub fn has_spoken(&self) -> bool {
        self.channel.has_spoken()
    }

    /// A runner that has processes to end is asked to exit, since only it can find and reap them.
    pub fn dismiss(&mut self) {
        if self.state == State::Busy || self.may_be_warm() {
            self.channel.close();
            self.wake();
        } else {
            let _ = self.runner.kill();
        }
    }

    pub(super) fn kill_and_wait(&mut self) {
        let _ = self.runner.kill();
        self.wait();
    }

    pub(super) fn wait(&mut self) {
        pause::remove_runner(self.pid());
        let _ = self.runner.wait();
    }
}

/// Truncating the file to nothing first would make ext4 flush it when it is closed.
fn overwrite(path: &Path, content: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all(content.as_bytes())?;
    file.set_len(content.len() as u64)
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.dismiss();
        self.wait();
        let _ = tmpdir::remove_tree(&self.directory);
    }
}
