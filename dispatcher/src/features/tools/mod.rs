//! The tools that a script can call. None reaches further than the task's own grants.

mod catalogue;
mod error;
pub mod files;
mod granted;
mod host;
mod http;
mod listing;
mod servers;
mod subtask;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use subagent_runner::sandbox::{Act, Refusal, Remedy, Rules};
use subagent_runner::watch::RefusalLog;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::task::TaskTracker;

use catalogue::no_such_tool;
pub use catalogue::{BUILT_IN, Catalogue, check_name, is_plain_name, schema_of};
pub use error::ToolError;
pub use granted::Granted;
pub use host::Host;
pub use servers::{McpConfig, Servers};

use crate::core::json::Json;
use crate::engine::dispatcher::Dispatcher;
use crate::resources::plan::{Parent, Plan};
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

/// The most bytes in a call, and in a reply.
pub const MOST_MESSAGE_BYTES: usize = 4 << 20;
/// How many of a task's large HTTP bodies are read at once.
const MOST_DOWNLOADS: usize = 4;

pub type Answer = Result<Json, ToolError>;

/// A running task, as its tools see it.
pub struct Caller<'a> {
    pub plan: &'a Plan,
    dispatcher: &'a Dispatcher,
    slot: PathBuf,
    /// The task's own Landlock rules.
    rules: Option<Rules>,
    refusals: std::sync::Mutex<RefusalLog>,
    files: Mutex<Option<files::Worker>>,
    downloads: Semaphore,
    as_parent: OnceLock<Arc<Parent>>,
    subtasks: TaskTracker,
    ended: CancellationToken,
}

impl<'a> Caller<'a> {
    pub fn new(
        dispatcher: &'a Dispatcher,
        plan: &'a Plan,
        slot: PathBuf,
        rules: Option<Rules>,
    ) -> Self {
        Self {
            plan,
            dispatcher,
            slot,
            rules,
            refusals: Default::default(),
            files: Mutex::default(),
            downloads: Semaphore::new(MOST_DOWNLOADS),
            as_parent: OnceLock::new(),
            subtasks: TaskTracker::new(),
            ended: CancellationToken::new(),
        }
    }

    fn catalogue(&self) -> Catalogue<'_> {
        self.dispatcher.catalogue(self.plan.host())
    }

    /// Records a refusal, and returns the error that tells the script of it.
    fn refuse(&self, refusal: Refusal) -> ToolError {
        let error = ToolError::denied(&refusal);
        lock(&self.refusals).add(refusal);
        error
    }

    /// Refuses a tool that exists, and that the task was not granted.
    pub fn refuse_if_not_granted(&self, tool: &str) -> Option<ToolError> {
        (!self.plan.tools.contains(tool) && self.catalogue().may_have(tool)).then(|| {
            let remedy = Remedy::Flag(format!("--allow-tool {tool}"));
            self.refuse(Refusal::new(Act::Use, format!("the tool {tool}"), remedy))
        })
    }

    pub fn take_refusals(&self) -> RefusalLog {
        std::mem::take(&mut lock(&self.refusals))
    }

    pub async fn call(&self, method: &str, params: Json) -> Answer {
        if method == "tools" {
            return listing::call(self, parse(method, &params)?).await;
        }
        if let Some(desk) = &self.plan.desk
            && let Some(answer) = desk.call(self.plan, method, &params).await
        {
            return answer;
        }
        self.plan.record_call(method);
        let answer = self.call_tool(method, &params).await;
        self.plan.record_answer(method, &params, &answer);
        // What a model is told goes to its provider.
        answer.map(
            |result| if self.plan.desk.is_some() { self.plan.mask.json(result) } else { result },
        )
    }

    async fn call_tool(&self, tool: &str, params: &Json) -> Answer {
        let catalogue = self.catalogue();
        let unknown =
            || ToolError::new("unknown_tool", no_such_tool(tool, self.plan.tools.listed().iter()));
        if !self.plan.tools.contains(tool) {
            return Err(self.refuse_if_not_granted(tool).unwrap_or_else(unknown));
        }
        if let Some((server, tool)) = tool.split_once('.')
            && let Some(server) = self.dispatcher.servers().get(server)
        {
            return server.call(tool, params).await;
        }
        match (tool, catalogue.named.get(tool), catalogue.host) {
            ("read_file" | "write_file" | "edit_file" | "search", ..) => {
                files::call(self, tool, params).await
            }
            ("http", ..) => http::call(self, parse(tool, params)?).await,
            ("run", ..) => subtask::run_code(self, parse(tool, params)?).await,
            ("spawn", ..) => subtask::spawn(self, params).await,
            (_, Some(task), _) => subtask::named(self, tool, task, params.clone()).await,
            (_, None, Some(host)) => host.call(&self.plan.task.name(), tool, params.clone()).await,
            (_, None, None) => Err(unknown()),
        }
    }

    pub fn progress(&self, params: Option<&Json>) {
        #[derive(Deserialize)]
        struct Progress {
            message: String,
        }
        let progress =
            params.and_then(|params| serde_json::from_str::<Progress>(params.as_str()).ok());
        if let Some(Progress { message }) = progress {
            let Plan { task, mask, .. } = self.plan;
            let message = mask.line(&message, crate::core::outcome::ERROR_CHARS);
            self.plan.host().inspect(|host| host.progress(&task.name(), &message));
            task.progress.as_ref().map(|latest| latest.send_replace(message));
        }
    }

    /// Stops what its calls started, and waits until that has ended. Returns whether any of it was
    /// still at work.
    pub async fn close(mut self) -> bool {
        let mut was_busy = !self.subtasks.is_empty();
        self.ended.cancel();
        if let Some(worker) = self.files.get_mut().take() {
            was_busy |= worker.stop().await;
        }
        self.subtasks.close();
        self.subtasks.wait().await;
        was_busy
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

/// Reads a built-in tool's params. An error names the right ones.
fn parse<T: DeserializeOwned>(tool: &str, params: &Json) -> Result<T, ToolError> {
    let parsed = crate::batches::source::parse_object(params.as_str());
    parsed.map_err(|why| {
        let known = BUILT_IN.iter().find(|built_in| built_in.name == tool);
        let takes = known.and_then(|built_in| Some(built_in.describe().params()?.join(", ")));
        let takes = takes.unwrap_or_else(|| "query".into());
        ToolError::invalid_params(format!("{why}. {tool} takes {takes}"))
    })
}
