//! The dispatcher itself, and the one way in which a task is run.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use futures_util::future::{BoxFuture, FutureExt};
use subagent_runner::sandbox::HeadStart;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::config::Config;
use super::goal;
use super::local::{Assignment, Local};
use super::scheduler::{Admission, Scheduler};
use crate::core::finish::{Draft, Failure, Finished, OutputOptions};
use crate::core::log::NewLog;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::{ResolvedTask, Task, Work};
use crate::core::tools::Route;
use crate::features::agent::Backend;
use crate::features::context::{Logs, Rejection, RunContext, RunTask};
use crate::features::mcp_servers::McpServers;
use crate::features::remote::message::Settings;
use crate::features::remote::{Connector, Ssh};
use crate::features::tools::Toolbox;
use crate::resources::blocking;
use crate::resources::plan::{Plan, Planner, PlannerSetup, Privacy};
use crate::resources::pool::{Pool, Scratch, ScratchKeeper};
use crate::resources::store::{Damaged, Scope, State};

/// Runs tasks, on runner processes that it keeps for a while. Its clones share those.
#[derive(Clone)]
pub struct Dispatcher(Arc<Engine>);

struct Engine {
    config: Config,
    scheduler: Scheduler,
    local: Local,
    connector: Connector,
    /// It is opened for the first log, and again if somebody has removed its file.
    state: Mutex<Option<State>>,
}

impl Dispatcher {
    /// Makes the scratch directory, and raises this process's soft limit on descriptors.
    pub fn new(config: Config) -> Result<Self> {
        // The survey of `/etc` is the longest part, so it begins first, on a thread of its own.
        let head_start = HeadStart::begin();
        ensure!(
            subagent_runner::tree::is_visible(),
            "/proc does not list children (CONFIG_PROC_CHILDREN), so no task could be cleaned up"
        );
        let Config { max_depth, keep_warm, .. } = config;
        let output = config.output_options();
        let scratch = ScratchKeeper::new()?;
        let secrets = Arc::clone(&config.secrets);
        let planner = Arc::new(Planner::new(PlannerSetup {
            privacy: Privacy::new(scratch.root(), config.all_private_files(), head_start),
            secrets: Arc::clone(&secrets),
            runner: config.runner.clone(),
            guarded_files: config.all_guarded_files(),
            server_sources: config.mcp.sources(),
        }));
        let pool =
            Arc::new(Pool::new(config.runner.clone(), scratch, keep_warm, config.adopt_orphans)?);
        let toolbox = Arc::new(Toolbox {
            named: config.tools.by_name.clone(),
            servers: McpServers::new(&config.mcp, &pool)?,
            server_names: config.mcp.names(),
            max_depth,
            executable: config.runner.clone(),
            output,
        });
        let scheduler =
            Scheduler::new(config.max_agents, pool.capacity(), max_depth, !config.tools.is_empty());
        let settings = Settings { output, max_depth, keep_warm };
        let ssh = Ssh::new(Arc::clone(&pool), config.runner.clone());
        let connector = Connector { ssh, secrets, settings };
        Ok(Self(Arc::new_cyclic(|engine: &Weak<Engine>| Engine {
            local: Local { planner, pool, toolbox, keep_warm, engine: engine.clone() },
            config,
            scheduler,
            connector,
            state: Mutex::default(),
        })))
    }

    /// Lets the MCP servers exit in good order. Without this they are killed.
    pub async fn close(self) {
        self.0.local.toolbox.servers.close().await;
        self.0.local.pool.end_daemons().await;
    }

    /// Runs one task. Whatever goes wrong is in the outcome. Dropping the future kills the task.
    pub async fn run(&self, task: Task) -> Outcome {
        self.run_with(task, RunContext::default()).await
    }

    /// As [`Self::run`], but when `cancel` fires the task is stopped as at its timeout.
    pub async fn run_until(&self, task: Task, cancel: &CancellationToken) -> Outcome {
        self.run_with(task, RunContext { cancel: cancel.clone(), ..RunContext::default() }).await
    }

    /// As [`Self::run`], with a way to cancel the task, follow its progress or give it stdin.
    pub async fn run_with(&self, task: Task, context: RunContext) -> Outcome {
        self.0.resolve_and_run(task, context).await.outcome
    }

    /// The command, limits and effective grants that `task` would run with. It blocks.
    pub fn describe(&self, task: Task) -> Result<serde_json::Value, Box<Outcome>> {
        let id = task.name();
        let plan = || {
            let mut assignment =
                Assignment::of_script(task.resolve()?.into(), RunContext::default());
            if assignment.task.work.is_goal() {
                assignment.model = Backend::new(&assignment.task.goal_options)?.access()?;
            }
            let Local { planner, pool, toolbox, .. } = &self.0.local;
            planner.plan(&assignment.request(toolbox)?, Arc::clone(&pool.scratch().library))
        };
        plan()
            .map(|plan| plan.describe())
            .map_err(|why| self.reject(Rejection::new(&id, why)).into())
    }

    /// The outcome of a task that is not to be run.
    pub fn reject(&self, Rejection { id, host, failure }: Rejection) -> Outcome {
        Outcome { host, ..failure.into_outcome(&id, self.0.output_options()) }
    }

    /// Runs a task that another machine has resolved.
    pub(crate) async fn run_resolved(&self, task: ResolvedTask, context: RunContext) -> Finished {
        self.0.run(task, context).await
    }

    /// The plan of a task that has a server's flags, and is not run.
    pub(crate) async fn plan_for_server(&self, task: Task) -> Result<Plan> {
        let script = Assignment::of_script(task.resolve()?.into(), RunContext::default());
        let assignment = Assignment { is_for_server: true, ..script };
        self.0.local.plan(&assignment).await.map_err(|failure| anyhow::anyhow!(failure.cause))
    }

    pub(crate) fn has_named_tool(&self, name: &str) -> bool {
        self.0.config.tools.contains_key(name)
    }

    /// Hides files that hold secrets from all later tasks, except those whose secrets they are.
    pub(crate) fn withhold(&self, files: &Arc<[PathBuf]>) {
        self.0.local.planner.privacy().withhold(files);
    }

    pub(crate) fn scratch(&self) -> Arc<Scratch> {
        self.0.local.pool.scratch()
    }

    pub(crate) async fn state(&self, scope: &Scope) -> Result<State> {
        self.0.state(scope).await
    }
}

impl RunTask for Engine {
    fn run_task(self: Arc<Self>, task: Task, context: RunContext) -> BoxFuture<'static, Finished> {
        async move { self.resolve_and_run(task, context).await }.boxed()
    }
}

impl Engine {
    async fn resolve_and_run(&self, task: Task, context: RunContext) -> Finished {
        let id = task.name();
        let resolved = task.resolve().and_then(|task| {
            if context.inherit_stdin {
                task.check_can_inherit_stdin().map(|()| task)
            } else {
                Ok(task)
            }
        });
        match resolved {
            Ok(task) => self.run(task, context).await,
            Err(why) => self.finish(Draft::failed(&id, Failure::not_started(why)), &context).await,
        }
    }

    /// The life of a task: it is admitted, recorded as started, executed, and finished.
    async fn run(&self, task: ResolvedTask, context: RunContext) -> Finished {
        let id = task.id.clone();
        // Here and below, what is boxed keeps the future of a plain script small.
        let admitting = async {
            match &context.placement {
                Some(placement) => {
                    Box::pin(self.scheduler.admit_to_host(&placement.machine, &self.connector))
                        .await
                }
                None => self.scheduler.admit_here(&task, &context).await,
            }
        };
        let Some(admission) = context.cancel.run_until_cancelled(admitting).await else {
            return self
                .finish(Draft::failed(&id, Failure::cancelled_before_start()), &context)
                .await;
        };

        // Work that cannot be recorded could be lost or repeated, so it is not begun.
        if let Some(recorder) = &context.recorder
            && let Err(why) =
                recorder.record_start().await.context("cannot record the task's start")
        {
            return self.finish(Draft::failed(&id, Failure::not_started(why)), &context).await;
        }
        let executed = self.execute(task, &context, &admission).await;
        drop(admission);

        let draft = executed.unwrap_or_else(|failure| Draft::failed(&id, failure));
        let mut finished = self.finish(draft, &context).await;
        if let Some(recorder) = &context.recorder
            && let Err(why) = recorder.record_end(&finished.outcome).await
        {
            let warning =
                format!("this outcome was not recorded, and will resume as unknown: {why}");
            finished.outcome.hint.get_or_insert(warning);
        }
        finished
    }

    async fn execute(
        &self,
        task: ResolvedTask,
        context: &RunContext,
        admission: &Admission,
    ) -> Result<Draft, Failure> {
        if let Some(placement) = &context.placement {
            return Box::pin(placement.run(task, &context.cancel)).await;
        }
        let task = Arc::new(task);
        match &task.work {
            Work::Goal(goal) => {
                Box::pin(goal::run(&self.local, &task, goal, context, admission)).await
            }
            Work::Script { .. } | Work::Code { .. } => {
                let assignment = Assignment::of_script(Arc::clone(&task), context.clone());
                Ok(self.local.run_script(&assignment, admission).await)
            }
        }
    }

    async fn finish(&self, mut draft: Draft, context: &RunContext) -> Finished {
        draft.outcome.host = context.host_name();
        if draft.outcome.status == Status::Cancelled
            && let Some(reason) = context.cancel_reason.as_ref().and_then(|reason| reason.get())
        {
            draft.outcome.error = Some(reason.to_string());
        }
        let options = self.output_options();
        let is_slow = draft.is_slow_to_finish(options);
        let mut finished = blocking::run_if(is_slow, move || draft.finish(options)).await;
        let outcome = &mut finished.outcome;
        if let (Some(log), Logs::Stored(scope)) = (&finished.log, &context.logs) {
            // The tool `run` hands the log to its caller.
            let is_fetched = context.route() == Some(Route::Run);
            // The outcome matters more than its log, so a failure is only reported in our own log.
            match Box::pin(self.keep_log(Arc::clone(log), scope, is_fetched)).await {
                Ok(name) => outcome.log = Some(name),
                // Unlike a full disk, this never mends by itself, and nothing else would tell of it.
                Err(why) if why.is::<Damaged>() => {
                    outcome.hint.get_or_insert_with(|| format!("there is no log: {why:#}"));
                }
                Err(why) => tracing::warn!(id = outcome.id, "no log: {why:#}"),
            }
        }
        tracing::debug!(id = outcome.id, status = %outcome.status, ms = outcome.ms, "task ended");
        finished
    }

    async fn keep_log(&self, log: Arc<NewLog>, scope: &Scope, is_fetched: bool) -> Result<String> {
        self.state(scope).await?.keep_log(log, is_fetched).await
    }

    async fn state(&self, scope: &Scope) -> Result<State> {
        let directory = self.config.state_dir.as_deref().context("there is no state directory")?;
        let mut kept = self.state.lock().await;
        if let Some(state) = &*kept
            && !state.was_removed().await
        {
            return Ok(state.within(scope));
        }
        // The old file is closed first, since the new one's journal has the same name.
        if let Some(removed) = kept.take() {
            blocking::run(|| drop(removed)).await;
        }
        Ok(kept.insert(State::open(directory).await?).within(scope))
    }

    fn output_options(&self) -> OutputOptions {
        self.config.output_options()
    }
}
