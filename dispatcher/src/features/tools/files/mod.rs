//! The file tools, which run in a process of their own under the task's own Landlock ruleset.
//!
//! So the kernel decides every path by the rules that bind the script, through links and `..`
//! too. A thread would not do: its `/proc/self` would be the dispatcher's.

mod notes;
mod process;
mod read;
mod search;
mod write;

use std::io;
use std::os::fd::AsFd;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use process::{PROCESS_NAME, serve};
use process::{Reply, Setup};
use subagent_runner::lock;
use subagent_runner::sandbox::PathRules;

use super::{Caller, ToolCalls};
use crate::core::json::Json;
use crate::core::tools::{Answer, BuiltIn, ToolError};
use crate::resources::blocking;
use crate::resources::pool::Channel;

/// How long the process may take to finish a write before it is left to end by itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The dispatcher's end of the process.
pub struct FileProcess {
    /// It is `None` once it has been told to stop.
    child: Option<Child>,
    channel: Channel,
    is_busy: bool,
}

/// One call at a time, so that a task's calls take effect in order and hold one reply in memory.
pub async fn call(calls: &ToolCalls, tool: BuiltIn, params: &Json) -> Answer {
    let mut process = calls.file_process.lock().await;
    let asking = async {
        let process = match &mut *process {
            Some(process) => process,
            none => {
                let started = FileProcess::start(&calls.caller, calls.evidence.is_active()).await?;
                calls.helper.send_replace(started.child.as_ref().map_or(0, Child::id));
                none.insert(started)
            }
        };
        process.ask(tool, params).await
    };
    let reply = match asking.await {
        Ok(reply) => reply,
        Err(why) => {
            *process = None;
            return Err(ToolError::failed(format!(
                "the process behind the file tools failed: {why}"
            )));
        }
    };
    lock(&calls.refusals).append(reply.refusals);
    for (list, file) in &reply.used_files {
        calls.evidence.add(*list, file);
    }
    Json::from_compact(reply.answer?.into_bytes()).ok_or_else(|| ToolError::failed("bad reply"))
}

impl FileProcess {
    async fn start(caller: &Caller, lists_files: bool) -> io::Result<Self> {
        // It is started on this thread, because it dies with the thread that started it, and a
        // thread for blocking work ends when it has none.
        let (child, channel) = Channel::spawn(&caller.toolbox.executable, PROCESS_NAME, true)?;
        let process = Self { child: Some(child), channel, is_busy: false };
        let setup = Setup {
            cwd: caller.plan.cwd.clone().into(),
            rules: caller.rules.as_ref().map(|rules| PathRules::clone(&rules.paths)),
            limits: caller.plan.task.limits.for_runner(),
            lists_files,
        };
        let ruleset = Vec::from_iter(caller.rules.as_ref().map(|rules| rules.fd.as_fd()));
        process.channel.send(&setup, &ruleset).await?;
        Ok(process)
    }

    async fn ask(&mut self, tool: BuiltIn, params: &Json) -> io::Result<Reply> {
        self.is_busy = true;
        self.channel.send(&(tool, params.as_str()), &[]).await?;
        let reply = self.channel.receive().await?;
        self.is_busy = false;
        Ok(reply)
    }

    /// Returns the work that reaps it. A write that has begun is finished first.
    fn terminate(&mut self) -> Option<impl FnOnce() + use<>> {
        let mut child = self.child.take()?;
        let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
        Some(move || drop(child.wait()))
    }

    /// Returns whether it was in the middle of a call.
    pub async fn stop(mut self) -> bool {
        if let Some(reap) = self.terminate() {
            let _ = tokio::time::timeout(STOP_TIMEOUT, blocking::run(reap)).await;
        }
        self.is_busy
    }
}

impl Drop for FileProcess {
    fn drop(&mut self) {
        if let Some(reap) = self.terminate() {
            let _ = std::thread::Builder::new().spawn(reap);
        }
    }
}
