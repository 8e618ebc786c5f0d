//! The file tools, which run in a process of their own under the task's own Landlock ruleset.
//!
//! So the kernel decides every path by the rules that bind the script, through links and `..`
//! too. A thread would not do: its `/proc/self` would be the dispatcher's.

mod failures;
mod read;
mod search;
mod worker;
mod write;

use std::io;
use std::os::fd::AsFd;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::PathRules;
use subagent_runner::watch::RefusalLog;

pub use worker::{NAME, serve};

use super::{Answer, Caller, ToolError};
use crate::core::json::Json;
use crate::resources::pool::Channel;
use subagent_runner::lock;

/// How long a worker may take to finish a write before it is left to end by itself.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// The first message to a worker. The ruleset comes with it.
#[derive(Serialize, Deserialize)]
struct Setup {
    cwd: std::ffi::OsString,
    /// A copy of the ruleset's rules, if the task is sandboxed.
    rules: Option<PathRules>,
    limits: subagent_runner::protocol::Limits,
}

pub struct Worker {
    process: Option<Child>,
    channel: Channel,
    is_busy: bool,
}

/// One call at a time, so that a task's calls take effect in order and hold one reply in memory.
pub async fn call(caller: &Caller<'_>, tool: &str, params: &Json) -> Answer {
    let mut worker = caller.files.lock().await;
    let asking = async {
        let worker = match &mut *worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(caller).await?),
        };
        worker.is_busy = true;
        worker.channel.send(&(tool, params.as_str()), &[]).await?;
        worker
            .channel
            .receive::<(Result<String, ToolError>, RefusalLog)>()
            .await
            .inspect(|_| worker.is_busy = false)
    };
    match asking.await {
        Ok((answer, refusals)) => {
            lock(&caller.refusals).append(refusals);
            Json::from_compact(answer?.into_bytes())
                .ok_or_else(|| ToolError::new("failed", "bad reply"))
        }
        Err(why) => {
            *worker = None;
            Err(ToolError::new(
                "failed",
                format!("the process behind the file tools failed: {why}"),
            ))
        }
    }
}

impl Worker {
    async fn start(caller: &Caller<'_>) -> io::Result<Self> {
        let (process, channel) = Channel::spawn(&caller.dispatcher.config().runner, NAME, true)?;
        let worker = Self { process: Some(process), channel, is_busy: false };
        let plan = caller.plan;
        let setup = Setup {
            cwd: plan.cwd.clone().into(),
            rules: caller.rules.as_ref().map(|rules| PathRules::clone(&rules.paths)),
            limits: plan.task.limits(),
        };
        worker
            .channel
            .send(&setup, &Vec::from_iter(caller.rules.as_ref().map(|rules| rules.fd.as_fd())))
            .await?;
        Ok(worker)
    }

    /// A write that has begun is finished first.
    fn terminate(&mut self) -> Option<impl FnOnce() + use<>> {
        let mut process = self.process.take()?;
        let _ = kill(Pid::from_raw(process.id() as i32), Signal::SIGTERM);
        Some(move || drop(process.wait()))
    }

    /// Returns whether it was in the middle of a call.
    pub async fn stop(mut self) -> bool {
        if let Some(reap) = self.terminate() {
            let _ = tokio::time::timeout(STOP_PATIENCE, tokio::task::spawn_blocking(reap)).await;
        }
        self.is_busy
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.terminate().map(|reap| std::thread::Builder::new().spawn(reap));
    }
}
