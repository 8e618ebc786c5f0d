//! `--background`: the command forks, and the copy runs the work in a session of its own.
//!
//! The tasks stay in memory, so their secrets are never stored. Until the job is on record the copy
//! has the caller's streams, and reports any error as a foreground command would.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use subagent_dispatcher::{Health, text};

pub enum Side {
    /// The original process, which has only to exit with this code.
    Caller(u8),
    Job(Launch),
}

/// The caller waits for as long as this is held.
pub struct Launch {
    caller: PipeWriter,
    null: File,
}

/// Call it before any thread exists.
pub fn split(reads_stdin: bool) -> Result<Side> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    if reads_stdin {
        // Whatever writes to stdin would end with the caller's shell.
        let mut copy = File::from(memfd_create("stdin", MFdFlags::MFD_CLOEXEC)?);
        io::copy(&mut text::Stdin, &mut copy).context("cannot read stdin")?;
        copy.rewind()?;
        dup2_stdin(copy)?;
    } else {
        dup2_stdin(&null)?;
    }
    let (mut from_job, caller) = io::pipe()?;
    let Some(job) = subagent_runner::sys::detach().context("cannot start a background process")?
    else {
        return Ok(Side::Job(Launch { caller, null }));
    };
    drop(caller);
    if from_job.read_exact(&mut [0]).is_ok() {
        return Ok(Side::Caller(0));
    }
    // It failed, and may still be saying why.
    let _ = nix::sys::wait::waitpid(job, None);
    Ok(Side::Caller(Health::Unknown.exit_code()))
}

impl Launch {
    pub fn release_caller(mut self) -> Result<()> {
        dup2_stdout(&self.null)?;
        dup2_stderr(&self.null)?;
        // A caller that has been killed needs no word.
        let _ = self.caller.write_all(&[0]);
        Ok(())
    }
}
