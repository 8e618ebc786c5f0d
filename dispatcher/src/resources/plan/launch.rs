//! A plan as the message that a runner starts it from.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use subagent_runner::protocol::{Confinement, Launch, Warmth};
use subagent_runner::tmpdir;

use super::Plan;

impl Plan {
    /// What it takes to start warm, under the Landlock rules with this digest.
    pub fn warmth(&self, server: &Path, rules: u64, lifetime: Duration) -> Option<Warmth> {
        let secrets = self.task.secrets.iter().map(|secret| secret.name.as_str());
        let of_this_task =
            ["SUBAGENT_RPC", "SUBAGENT_TOOLS", "SUBAGENT_NO_INPUT", "SUBAGENT_REPLIES"];
        Some(Warmth {
            server: c_string(server).ok()?,
            first_path: c_string(self.warm_first_path.as_ref()?).ok()?,
            private: secrets.chain(of_this_task).map(str::to_owned).collect(),
            rules,
            lifetime,
        })
    }

    /// The message that starts this task in the slot whose directory is `slot`.
    pub fn launch(&self, slot: &Path) -> Result<Launch> {
        let owned = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        let words = self.invocation.words(slot, self.task.work.args());
        let tmpdir = slot.join(tmpdir::NAME);
        let detours = self.sandbox.as_ref().map_or(&[][..], |sandbox| &sandbox.detours);
        let variables = self.environment.entries(&tmpdir, detours);
        Ok(Launch {
            program: c_string(&self.invocation.program.path)?,
            args: words.into_iter().map(c_string).collect::<Result<_>>()?,
            env: variables.map(c_string).collect::<Result<_>>()?,
            cwd: c_string(&self.cwd)?,
            limits: self.task.limits.for_runner(),
            writable: owned(&self.writable.0),
            // The attempt decides this, as it makes the pipes.
            has_replies_fd: false,
            sandbox: self.sandbox.as_ref().map(|sandbox| Confinement {
                variant: sandbox.variant,
                // The slot adds them, if its runner lacks them.
                rules: None,
                network: sandbox.network.clone(),
                sockets: owned(&sandbox.sockets),
                list_files_outside: sandbox
                    .background
                    .as_ref()
                    .map(|places| places.iter().cloned().chain([slot.into()]).collect()),
            }),
            warmth: None,
        })
    }
}

pub fn c_string(text: impl Into<OsString>) -> Result<CString> {
    CString::new(text.into().into_vec())
        .map_err(|_| anyhow!("an argument or variable holds a NUL byte"))
}
