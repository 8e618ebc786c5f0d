//! The process that carries out one task's file calls.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use serde::de::DeserializeOwned;
use subagent_runner::wire::{Inbox, Outgoing};

use super::failures::Failures;
use super::{Setup, read, search, write};
use crate::core::json::Json;
use crate::features::tools::{Answer, parse};

/// The `argv[0]` that tells the binary to be this process.
pub const NAME: &str = "subagent-files";

/// Serves the dispatcher on the socket that is stdin, until it closes.
pub fn serve() -> Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
    let mut inbox = Inbox::default();
    let setup: Setup = receive(&mut inbox)?;
    std::env::set_current_dir(&setup.cwd)?;
    if let Some(seconds) = setup.limits.cpu_time.map(|time| time.as_secs() + 1) {
        // Failure means that a lower limit is in force already.
        let _ = setrlimit(Resource::RLIMIT_CPU, seconds, seconds);
    }
    let ruleset = inbox.take_fds().pop();
    let ruleset = setup.rules.as_ref().map(|_| ruleset.context("no ruleset")).transpose()?;
    subagent_runner::sandbox::become_helper(ruleset)?;
    loop {
        let (tool, params): (String, String) = receive(&mut inbox)?;
        let mut failures = Failures::new(setup.rules.as_ref());
        let answer = answer(&tool, &params.parse()?, setup.limits.max_file, &mut failures);
        let reply = (answer.as_ref().map(Json::as_str), failures.refusals);
        Outgoing::new(&reply, &[])?.send(io::stdin().as_fd())?;
    }
}

fn receive<T: DeserializeOwned>(inbox: &mut Inbox) -> io::Result<T> {
    loop {
        match inbox.take()? {
            Some(message) => return Ok(message),
            None => inbox.fill(io::stdin().as_fd())?,
        }
    }
}

fn answer(tool: &str, params: &Json, max_file: u64, failures: &mut Failures<'_>) -> Answer {
    match tool {
        "read_file" => read::read_file(&parse(tool, params)?, failures),
        "search" => search::search(&parse(tool, params)?, failures),
        "write_file" => {
            uninterrupted(|| write::write_file(&parse(tool, params)?, max_file, failures))
        }
        _ => uninterrupted(|| write::edit_file(&parse(tool, params)?, max_file, failures)),
    }
}

/// Holds off the end of the task, which would leave a temporary file behind.
fn uninterrupted(work: impl FnOnce() -> Answer) -> Answer {
    let terminate = SigSet::from(Signal::SIGTERM);
    let _ = terminate.thread_block();
    let answer = work();
    let _ = terminate.thread_unblock();
    answer
}

/// Opens a regular file. Even a brief opening of a named pipe would disturb its other end.
pub fn open(path: &Path, to_write: bool) -> io::Result<File> {
    let check = |metadata: Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    };
    check(path.metadata()?)?;
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = File::options().read(true).write(to_write).custom_flags(flags.bits()).open(path)?;
    check(file.metadata()?).map(|()| file)
}
