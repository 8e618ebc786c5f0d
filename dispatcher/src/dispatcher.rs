//! The dispatcher itself: one task in, one outcome out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{BoxFuture, FutureExt};
use subagent_runner::protocol::Warmth;
use subagent_runner::sandbox::{HeadStart, Policy};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::agent;
use crate::attempt::{Attempt, Observation};
use crate::plan::{Parent, Plan, Planner};
use crate::pool::{Pool, Scratch, Slot};
use crate::state::{Log, State};
use crate::tools::{Caller, Catalogue, Host, Servers};
use crate::{
    Adapter, CancellationToken, Config, Health, Language, Origin, Outcome, Status, Task, verdict,
};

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
        let secret_files = config.tools.values().flat_map(Task::secret_files);
        let credential_files: Vec<_> =
            secret_files.chain(config.credential_files.clone()).collect();
        let own =
            [&credential_files[..], &config.private_files, config.state_dir.as_slice()].concat();
        let policy = Policy::new(scratch.root(), &own, head_start);
        let planner =
            Arc::new(Planner::new(policy, scratch.path().join("lib"), &config, &credential_files)?);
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

    /// `beginning` runs once the task has its host or its place among the model subagents.
    pub(crate) async fn run_after(
        &self,
        beginning: impl Future<Output = Result<()>>,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let alone = task.cancel.take();
        let either = alone.as_ref().map(CancellationToken::child_token);
        let forwarding = async {
            if let Some(either) = &either {
                cancel.cancelled().await;
                either.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = forwarding => never,
            outcome = self.queue_and_run(beginning, task, either.as_ref().unwrap_or(cancel)) => outcome,
        }
    }

    async fn queue_and_run(
        &self,
        beginning: impl Future<Output = Result<()>>,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let machine = task.host.take();
        // Here and below, what is boxed keeps the future of a script small.
        let queueing = async {
            match (&machine, &task.goal) {
                (Some(machine), _) => Box::pin(machine.turn(self)).await,
                (None, Some(_)) => agent::place(&task, &self.0.agent_places).await,
                (None, None) => None,
            }
        };
        let Some(_place) = cancel.run_until_cancelled(queueing).await else {
            return Outcome::cancelled_before_start(&task.name());
        };
        if let Err(why) = beginning.await {
            return Outcome::because(&task.name(), Status::NotStarted, why);
        }
        match (&machine, &task.goal) {
            (Some(machine), _) => Box::pin(machine.run(self, task, cancel)).await,
            (None, Some(_)) => Box::pin(agent::run(self, task, cancel)).await,
            (None, None) => self.run_attempts(task, cancel).await,
        }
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

    /// A directory that every task can read.
    pub(crate) fn library(&self) -> &std::path::Path {
        self.0.planner.library()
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

    pub(crate) async fn run_attempts(&self, task: Task, cancel: &CancellationToken) -> Outcome {
        let (mut outcome, log) = self.run_for_log(task, cancel).await;
        if let Some(log) = log {
            outcome.log = self.keep(&outcome.id, &log).await;
        }
        outcome
    }

    /// Makes all the attempts, and returns the last one's log without keeping it.
    pub(crate) async fn run_for_log(
        &self,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> (Outcome, Option<Log>) {
        let (id, retries) = (task.name(), task.retries.unwrap_or(0));
        let delay = task.retry_delay();
        let mut attempts = 0u32;
        let (mut outcome, log) = loop {
            let again = (attempts < retries).then(|| task.clone());
            attempts = attempts.saturating_add(1);
            let (outcome, log) = match self.attempt(&id, task, cancel).await {
                Ok(Some(judged)) => judged,
                Ok(None) => (Outcome::cancelled_before_start(&id), None),
                Err(error) => (Outcome::because(&id, Status::NotStarted, error), None),
            };
            let Some(again) = again.filter(|_| is_worth_retrying(&outcome)) else {
                break (outcome, log);
            };
            if cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                let why =
                    format!("cancelled before its next attempt; the last was {}", outcome.health());
                let partial = outcome.result.or(outcome.partial);
                break (
                    Outcome {
                        partial,
                        ms: outcome.ms,
                        ..Outcome::because(&id, Status::Cancelled, why)
                    },
                    log,
                );
            }
            task = again;
        };
        outcome.attempts = (retries > 0).then_some(attempts);
        tracing::debug!(id, status = %outcome.status, ms = outcome.ms, "task ended");
        (outcome, log)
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

    /// `None` if it was cancelled before it started.
    async fn attempt(
        &self,
        id: &str,
        task: Task,
        cancel: &CancellationToken,
    ) -> Result<Option<(Outcome, Option<Log>)>> {
        let Shared { config, pool, .. } = &*self.0;
        let (origin, spare) = (task.origin.clone(), self.levels_below(&task));
        let Some(room) = cancel
            .run_until_cancelled(self.room(origin.as_ref(), task.goal.is_some(), spare))
            .await
        else {
            return Ok(None);
        };
        let (_room, mut slot) = (room?, pool.take()?);
        let outcome = async {
            let Some(plan) = cancel.run_until_cancelled(self.plan(task)).await.transpose()? else {
                return Ok(None);
            };
            let seen = agent::watch_writes(&plan, self.observe(&mut slot, &plan, cancel)).await?;
            let (mut outcome, streams) = verdict::judge(id, &plan, seen, config);
            let transcript = plan.desk.as_ref().map(|desk| desk.amend(&mut outcome, &plan.mask));
            let is_kept = config.keep_logs || outcome.status != Status::Ok || transcript.is_some();
            let is_json = plan.task.adapter.unwrap_or_default() == Adapter::Json;
            let log =
                streams.filter(|_| is_kept).map(|streams| Log::new(streams, &plan.mask, is_json));
            Ok(Some((
                outcome,
                log.map(|log| Log { stdout: transcript.unwrap_or(log.stdout), ..log }),
            )))
        }
        .await;
        pool.give_back(slot).await;
        outcome
    }

    /// How long a chain of tasks, each waiting for the next, can hang from this one.
    fn levels_below(&self, task: &Task) -> u32 {
        let Config { max_depth, tools, .. } = &self.0.config;
        let spawns = max_depth.saturating_sub(task.origin.as_ref().map_or(0, Origin::depth));
        // One level for `run`, and one for a named tool.
        if task.allow_tool.is_empty() && task.goal.is_none() {
            0
        } else {
            spawns + 1 + u32::from(!tools.is_empty())
        }
    }

    /// Waits for the task's turn among its parent's children, and then for room in the pool.
    async fn room<'a>(
        &'a self,
        origin: Option<&'a Origin>,
        is_goal: bool,
        spare: u32,
    ) -> Result<[Option<SemaphorePermit<'a>>; 2]> {
        let Some(origin @ Origin { parent, .. }) = origin else {
            return Ok([None, Some(self.0.pool.room(spare).await?)]);
        };
        // A task's own calls of named tools may all run at once, and goals have their own queue.
        let takes_turns = !is_goal && (origin.is_bound() || origin.tool_depth() > 1);
        let turns = if origin.is_background { &parent.background_turns } else { &parent.turns };
        let turn = if takes_turns { Some(turns.acquire().await?) } else { None };
        tokio::select! {
            biased;
            room = self.0.pool.room(spare) => Ok([turn, Some(room?)]),
            room = parent.spare.acquire() => Ok([turn, Some(room?)]),
        }
    }

    fn warmth(&self, slot: &mut Slot, plan: &Plan) -> Option<Warmth> {
        let Shared { config, planner, pool, .. } = &*self.0;
        if slot.is_new() || !plan.may_start_warm() || config.keep_warm.is_zero() {
            return None;
        }
        plan.warmth(planner.warm_server()?, slot.keep_warm(&pool.warm_places)?, config.keep_warm)
    }

    /// Runs the task on `slot`, or on another if its runner died while it was idle.
    async fn observe(
        &self,
        slot: &mut Slot,
        plan: &Plan,
        cancel: &CancellationToken,
    ) -> Result<Observation> {
        loop {
            let was_new = slot.is_new();
            match slot.prepare(plan, self.0.planner.library()) {
                Ok(mut launch) => {
                    launch.warmth = self.warmth(slot, plan);
                    let ruleset =
                        slot.ruleset().filter(|_| plan.sandbox.is_some() && !plan.tools.is_empty());
                    let ruleset = ruleset.map(|ruleset| ruleset.try_clone()).transpose()?;
                    let caller = Caller::new(self, plan, slot.directory().to_owned(), ruleset);
                    let seen = match Attempt::start(slot, launch, &caller).await? {
                        Ok(attempt) => Some(attempt.watch(slot, cancel.cancelled()).await),
                        Err(error) if was_new => bail!("the runner did not start: {error}"),
                        Err(_) => None,
                    };
                    // A file tool or a child that outlasted it may have written in its TMPDIR
                    // after that was emptied.
                    if caller.close().await {
                        slot.retire();
                    }
                    if let Some(seen) = seen {
                        return Ok(seen);
                    }
                }
                Err(error) if was_new || slot.is_alive() => return Err(error),
                Err(_) => {}
            }
            let dead = std::mem::replace(slot, self.0.pool.take()?);
            self.0.pool.give_back(dead).await;
        }
    }
}

fn is_worth_retrying(outcome: &Outcome) -> bool {
    match outcome.status {
        Status::Failed | Status::Timeout | Status::Stalled => true,
        Status::Ok => outcome.health() != Health::Healthy,
        _ => false,
    }
}
