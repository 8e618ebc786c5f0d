//! Carrying out a script's calls. No tool reaches further than the task's own grants, except a named
//! tool, which has grants of its own.

pub mod files;
mod http;
mod listing;
mod subtask;
mod toolbox;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::FutureExt;
use serde::Deserialize;
use subagent_runner::lock;
use subagent_runner::sandbox::{Act, Refusal, Remedy, Rules};
use subagent_runner::watch::RefusalLog;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use toolbox::Toolbox;

use crate::attempt::{AcceptedCall, CallHandler};
use crate::core::finish::DEFAULT_ERROR_CHARS;
use crate::core::json::Json;
use crate::core::tools::{Answer, BuiltIn, ErrorCode, ToolError, no_such_tool, params};
use crate::features::context::{Parent, RunContext, RunTask};
use crate::features::ledger::EvidenceWriter;
use crate::resources::plan::Plan;
use crate::resources::queue::Queue;

/// The method that lists a task's tools. It needs no grant.
pub const LIST_TOOLS: &str = "tools";
/// How many of a task's large HTTP bodies are read at once.
const MAX_DOWNLOADS: usize = 4;

/// A running task, and what its tools need of the dispatcher.
pub struct Caller {
    pub plan: Arc<Plan>,
    pub context: RunContext,
    pub tmpdir: PathBuf,
    /// The task's own Landlock rules, if it has a sandbox and tools.
    pub rules: Option<Rules>,
    pub toolbox: Arc<Toolbox>,
    pub engine: Arc<dyn RunTask>,
}

/// The tool calls of one attempt.
pub struct ToolCalls {
    caller: Caller,
    pub evidence: EvidenceWriter,
    refusals: Mutex<RefusalLog>,
    /// It is started by the first call of a file tool.
    file_process: tokio::sync::Mutex<Option<files::FileProcess>>,
    /// The pid of that process, for the runner to measure.
    pub helper: tokio::sync::watch::Sender<u32>,
    downloads: Queue,
    as_parent: OnceLock<Arc<Parent>>,
    subtasks: TaskTracker,
    /// It fires when the attempt ends, and cancels the subtasks.
    ended: CancellationToken,
}

impl ToolCalls {
    pub fn new(caller: Caller) -> Self {
        let ledger = caller.context.ledger.clone();
        Self {
            evidence: EvidenceWriter { ledger, mask: caller.plan.mask.clone() },
            caller,
            refusals: Mutex::default(),
            file_process: tokio::sync::Mutex::default(),
            helper: tokio::sync::watch::Sender::default(),
            downloads: Queue::new(MAX_DOWNLOADS),
            as_parent: OnceLock::new(),
            subtasks: TaskTracker::new(),
            ended: CancellationToken::new(),
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.caller.plan
    }

    /// Records a refusal, and returns the error that tells the script of it.
    fn refuse(&self, refusal: Refusal) -> ToolError {
        let error = ToolError::denied(&refusal);
        lock(&self.refusals).add(refusal);
        error
    }

    pub fn take_refusals(&self) -> RefusalLog {
        std::mem::take(&mut lock(&self.refusals))
    }

    fn check_granted(&self, tool: &str) -> Result<(), ToolError> {
        let Caller { plan, toolbox, context, .. } = &self.caller;
        if plan.tools.contains(tool) {
            Ok(())
        } else if toolbox.may_have(tool, context.parent_agent()) {
            let remedy = Remedy::Flag(format!("--allow-tool {tool}"));
            Err(self.refuse(Refusal::new(Act::Use, format!("the tool {tool}"), remedy)))
        } else {
            Err(self.unknown(tool))
        }
    }

    fn unknown(&self, tool: &str) -> ToolError {
        ToolError::new(
            ErrorCode::UnknownTool,
            no_such_tool(tool, self.plan().tools.listed().iter()),
        )
    }

    /// Call it only for a tool that is granted.
    async fn call(&self, tool: &str, params: Json) -> Answer {
        let Caller { plan, toolbox, context, .. } = &self.caller;
        if let Some(built_in) = BuiltIn::named(tool) {
            return self.call_built_in(built_in, &params).await;
        }
        if let Some((server, tool)) = tool.split_once('.')
            && let Some(server) = toolbox.servers.get(server)
        {
            return server.call(tool, &params).await;
        }
        if let Some(task) = toolbox.named.get(tool) {
            return subtask::named_tool(self, tool, task, params).await;
        }
        match context.parent_agent() {
            Some(agent) => agent.call(&plan.task.id, tool, params).await,
            None => Err(self.unknown(tool)),
        }
    }

    async fn call_built_in(&self, tool: BuiltIn, given: &Json) -> Answer {
        match tool {
            BuiltIn::ReadFile | BuiltIn::WriteFile | BuiltIn::EditFile | BuiltIn::Search => {
                files::call(self, tool, given).await
            }
            BuiltIn::Http => http::call(self, params::parse(tool.name(), given)?).await,
            BuiltIn::Run => subtask::run_code(self, params::parse(tool.name(), given)?).await,
            BuiltIn::Spawn => subtask::spawn(self, given).await,
        }
    }

    /// Stops what the calls have started, and waits until that has ended. Returns whether any of it
    /// was still at work.
    pub async fn close(&self) -> bool {
        let mut was_busy = !self.subtasks.is_empty();
        self.ended.cancel();
        if let Some(process) = self.file_process.lock().await.take() {
            was_busy |= process.stop().await;
        }
        self.subtasks.close();
        self.subtasks.wait().await;
        was_busy
    }
}

impl CallHandler for ToolCalls {
    fn accept(&self, method: String, params: Json) -> AcceptedCall<'_> {
        if method == LIST_TOOLS {
            let listing =
                async move { listing::call(self, params::parse(&method, &params)?).await };
            return AcceptedCall { answer: listing.boxed(), is_counted: true };
        }
        // A refusal is recorded now, because the task may end before the call gets its turn.
        let granted = self.check_granted(&method);
        let answering = async move {
            self.evidence.count_call(&method);
            let answer = match granted {
                Ok(()) => self.call(&method, params).await,
                Err(refusal) => Err(refusal),
            };
            answer.inspect_err(|_| self.evidence.count_failure(&method))
        };
        AcceptedCall { answer: answering.boxed(), is_counted: true }
    }

    fn progress(&self, params: Option<&Json>) {
        #[derive(Deserialize)]
        struct Progress {
            message: String,
        }
        let Some(Ok(Progress { message })) = params.map(|json| serde_json::from_str(json.as_str()))
        else {
            return;
        };
        let Caller { plan, context, .. } = &self.caller;
        let message = plan.mask.line(&message, DEFAULT_ERROR_CHARS);
        if let Some(agent) = context.parent_agent() {
            agent.progress(&plan.task.id, &message);
        }
        if let Some(latest) = &context.progress {
            latest.send_replace(message);
        }
    }
}

impl Drop for ToolCalls {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}
