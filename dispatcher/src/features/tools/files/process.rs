//! The process that carries out one task's file calls.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subagent_runner::protocol::Limits;
use subagent_runner::sandbox::PathRules;
use subagent_runner::watch::RefusalLog;
use subagent_runner::wire::{Inbox, Outgoing};

use super::notes::Notes;
use super::{read, search, write};
use crate::core::evidence::List;
use crate::core::json::Json;
use crate::core::tools::params::parse;
use crate::core::tools::{Answer, BuiltIn, ToolError};

/// The `argv[0]` that tells the binary to be this process.
pub const PROCESS_NAME: &str = "subagent-files";

/// The first message to the process. The ruleset comes with it.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub cwd: OsString,
    /// A copy of the ruleset's rules, if the task is sandboxed.
    pub rules: Option<PathRules>,
    pub limits: Limits,
    /// Whether the files that calls use are to be listed, as a subagent's evidence.
    pub lists_files: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// The result, as JSON.
    pub answer: Result<String, ToolError>,
    pub refusals: RefusalLog,
    pub used_files: Vec<(List, String)>,
}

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
    let max_file = setup.limits.max_file.unwrap_or(u64::MAX);
    loop {
        let (tool, params): (BuiltIn, String) = receive(&mut inbox)?;
        let mut notes = Notes::new(setup.rules.as_ref(), setup.lists_files);
        let answer = answer(tool, &params.parse()?, max_file, &mut notes);
        let Notes { refusals, used_files, .. } = notes;
        let reply = Reply { answer: answer.map(Json::into_string), refusals, used_files };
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

fn answer(tool: BuiltIn, params: &Json, max_file: u64, notes: &mut Notes<'_>) -> Answer {
    let name = tool.name();
    match tool {
        BuiltIn::ReadFile => read::read_file(&parse(name, params)?, notes),
        BuiltIn::Search => search::search(&parse(name, params)?, notes),
        BuiltIn::WriteFile => {
            uninterrupted(|| write::write_file(&parse(name, params)?, max_file, notes))
        }
        BuiltIn::EditFile => {
            uninterrupted(|| write::edit_file(&parse(name, params)?, max_file, notes))
        }
        _ => Err(ToolError::failed(format!("{name} is not a file tool"))),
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
