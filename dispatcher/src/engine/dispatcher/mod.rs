//! The dispatcher itself: one task in, one outcome out.

mod attempts;
mod queue;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{BoxFuture, FutureExt};
use subagent_runner::sandbox::{HeadStart, Policy};
use tokio::sync::{OnceCell, Semaphore};

use crate::core::outcome::{Outcome, Status};
use crate::core::task::{Language, Task};
use crate::engine::config::Config;
use crate::features::tools::{Catalogue, Host, Servers};
use crate::resources::plan::{Parent, Plan, Planner};
use crate::resources::pool::{Pool, Scratch};
use crate::resources::store::{Log, State};
use tokio_util::sync::CancellationToken;

/// Runs tasks, on runner processes that it keeps until its last clone is dropped.
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    config: Config,
    planner: Arc<Planner>,
    pool: Arc<Pool>,
    servers: Servers,
    agent_places: Arc<Semaphore>,
    /// Opened for the first log.
    state: OnceCell<State>,
}

impl Dispatcher {
    /// Makes the scratch directory, and raises this process's soft limit on descriptors.
    pub fn new(config: Config) -> Result<Self> {
        let head_start = HeadStart::begin();
        ensure!(
            subagent_runner::tree::is_visible(),
            "/proc does not list children (CONFIG_PROC_CHILDREN), so no task could be cleaned up"
        );
        let scratch = Scratch::create()?;
        let secret_files: Vec<_> = config.tools.values().flat_map(Task::secret_files).collect();
        let own = [&secret_files[..], &config.private_files, config.state_dir.as_slice()].concat();
        let guarded_files = [secret_files, config.guarded_files.clone()].concat();
        let policy = Policy::new(scratch.root(), &own, head_start);
        let planner =
            Arc::new(Planner::new(policy, scratch.path().join("lib"), &config, &guarded_files)?);
        let pool = Arc::new(Pool::new(config.runner.clone(), scratch, config.adopt_orphans)?);
        let servers = Servers::new(&config.mcp, &pool)?;
        let agent_places =
            Semaphore::new(config.max_agents.clamp(1, Semaphore::MAX_PERMITS)).into();
        Ok(Self(Arc::new(Shared {
            config,
            planner,
            pool,
            servers,
            agent_places,
            state: OnceCell::new(),
        })))
    }

    /// Lets the MCP servers exit in good order. Without this they are killed.
    pub async fn close(self) {
        self.0.servers.close().await;
        self.0.pool.end_daemons().await;
    }

    /// Runs one task. Whatever goes wrong is in the outcome. Dropping the future kills the task.
    pub async fn run(&self, task: Task) -> Outcome {
        self.run_until(task, &CancellationToken::new()).await
    }

    /// As [`Self::run`], but when `cancel` fires the task is stopped as at its timeout.
    pub async fn run_until(&self, task: Task, cancel: &CancellationToken) -> Outcome {
        self.run_after(async { Ok(()) }, task, cancel).await
    }

    /// For a task that another starts, whose future must not contain its own type.
    pub(crate) fn run_owned(
        self,
        task: Task,
        cancel: CancellationToken,
    ) -> BoxFuture<'static, Outcome> {
        async move { self.run_until(task, &cancel).await }.boxed()
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) async fn plan(&self, task: Task) -> Result<Plan> {
        self.0.planner.plan_warily(task).await
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn servers(&self) -> &Servers {
        &self.0.servers
    }

    pub(crate) fn catalogue<'a>(&'a self, host: Option<&'a Host>) -> Catalogue<'a> {
        self.0.planner.catalogue(host)
    }

    /// What the tasks of a parent agent inherit: the grants and limits that `root` would have.
    pub(crate) fn as_parent(
        &self,
        root: Task,
        host: Option<Arc<Host>>,
        most_timeout: Duration,
        at_once: usize,
    ) -> Result<Parent> {
        let root = Task {
            script: None,
            goal: None,
            code: Some(String::new()),
            language: Some(Language::Sh),
            ..root
        };
        Ok(Parent::of_server(&self.0.planner.plan(root)?, host, most_timeout, at_once))
    }

    /// Returns the log's name. The outcome matters more than its log, so failure is only logged.
    pub(crate) async fn keep(&self, id: &str, log: &Log) -> Option<String> {
        let keeping = async { self.state().await?.keep_log(log).await };
        keeping.await.inspect_err(|error| tracing::warn!(id, "no log: {error:#}")).ok()
    }

    pub(crate) async fn state(&self) -> Result<&State> {
        let directory =
            self.0.config.state_dir.as_deref().context("there is no state directory")?;
        let opening = || async {
            Ok(State::open(directory).await?.fenced(self.0.config.workspace.as_deref()))
        };
        self.0.state.get_or_try_init(opening).await
    }

    /// The command, limits and effective grants that `task` would run with.
    pub fn describe(&self, task: Task) -> Result<serde_json::Value, Box<Outcome>> {
        let id = task.name();
        let plan =
            self.0.planner.plan(if task.goal.is_some() { task.with_goal_defaults() } else { task });
        plan.map(|plan| plan.describe())
            .map_err(|why| Outcome::because(&id, Status::NotStarted, why).into())
    }
}
