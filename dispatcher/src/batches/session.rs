//! The work of one client of `serve` or `mcp`. Its tasks can only narrow the grants that the session
//! was started with, and it can see only its own share of the stored jobs and logs.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream;
use subagent_runner::lock;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::batch::Batch;
use super::item::{BatchTask, Item, id_of, tasks_at_once};
use super::job::Job;
use super::source::{Defaults, Ids};
use crate::core::narrowing::ServerDefaults;
use crate::core::outcome::{Health, Outcome};
use crate::core::task::{Bytes, Language, Read, Task};
use crate::core::tools::{Route, check_name};
use crate::core::view::View;
use crate::engine::dispatcher::Dispatcher;
use crate::features::context::Parent;
use crate::features::parent_agent::ParentAgent;
use crate::resources::plan::GrantSummary;
use crate::resources::store::{Scope, State};

/// The default `max_result` for a model, since a result goes straight into its context.
const MAX_RESULT_FOR_MODEL: Bytes = Bytes(16 << 10);

/// How a parent agent is served.
pub struct Service {
    /// The grants and limits of every task, which a task can only narrow.
    pub defaults: Defaults,
    /// The longest `timeout` that a task may ask for.
    pub max_timeout: Duration,
    /// The most tasks at once, as for a batch.
    pub jobs: Option<NonZeroUsize>,
    /// Ends the service, as the end of its input does.
    pub cancel: CancellationToken,
}

/// Who is at the other end.
pub enum Client {
    /// A program, which can have tools of its own. It sees the jobs of the current directory.
    Program(Arc<ParentAgent>),
    /// A model, over MCP. It sees only the jobs and logs of other such sessions in its workspace.
    Model,
}

pub struct Session {
    dispatcher: Dispatcher,
    parent: Arc<Parent>,
    scope: Scope,
    jobs: Option<NonZeroUsize>,
    agent: Option<Arc<ParentAgent>>,
    /// It is held while a job's outcomes are read into memory.
    loading: tokio::sync::Mutex<()>,
    ids: Mutex<Ids>,
    unfinished: Mutex<HashMap<String, Unfinished>>,
    pub grants: GrantSummary,
    pub cancel: CancellationToken,
    /// All that must end before the session does.
    pub work: TaskTracker,
}

/// The tasks that have one id, and have not ended.
#[derive(Default)]
struct Unfinished {
    count: usize,
    cancel: CancellationToken,
}

impl Session {
    pub async fn new(
        service: Service,
        dispatcher: Dispatcher,
        client: Client,
    ) -> Result<Arc<Self>> {
        let Service { defaults, max_timeout, jobs, cancel } = service;
        let mut flags = defaults.apply(Task::default());
        flags.read.get_or_insert(Read::Workspace);
        if let Client::Model = client {
            flags.max_result.get_or_insert(MAX_RESULT_FOR_MODEL);
        }
        let server_defaults = ServerDefaults::of(&flags);
        // What a task with only these flags would have is the most that any task can have.
        let code = Some(String::new());
        let language = Some(Language::Sh);
        let widest = Task { code, language, script: None, goal: None, ..flags };
        let plan = dispatcher.plan_for_server(widest).await?;
        // A served task does not get the server's secrets.
        dispatcher.withhold(&defaults.secret_files().into());

        let (scope, agent) = match client {
            Client::Program(agent) => (Scope::Directory(std::env::current_dir()?), Some(agent)),
            Client::Model => (Scope::Fenced(plan.cwd.clone()), None),
        };
        let at_once = tasks_at_once(jobs);
        let parent = Parent::of_server(
            &plan,
            server_defaults,
            max_timeout,
            at_once,
            scope.clone(),
            agent.clone(),
        );
        Ok(Arc::new(Self {
            dispatcher,
            parent: Arc::new(parent),
            scope,
            jobs,
            agent,
            loading: tokio::sync::Mutex::default(),
            ids: Mutex::default(),
            unfinished: Mutex::default(),
            grants: plan.grant_summary(),
            cancel,
            work: TaskTracker::new(),
        }))
    }

    /// Cancels all work, background jobs included, and waits until it has ended.
    pub async fn end(&self) {
        self.cancel.cancel();
        self.work.close();
        self.work.wait().await;
    }

    pub fn has_model(&self) -> bool {
        self.parent.has_model()
    }

    /// The jobs and logs that this client may see.
    pub async fn state(&self) -> Result<State> {
        self.dispatcher.state(&self.scope).await
    }

    /// Checks the name of a tool that the client wants to register.
    pub fn check_new_tool(&self, name: &str) -> Result<()> {
        check_name(name)?;
        ensure!(!self.dispatcher.has_named_tool(name), "the tool `{name}` is defined already");
        Ok(())
    }

    /// The task that `json` asks for. From now on it can be cancelled by its id.
    pub fn accept(&self, json: &str) -> Item {
        let mut item = self.parent.child(json, Route::Served).map(|(task, context)| {
            lock(&self.ids).assign(BatchTask { context, ..BatchTask::from(task) })
        });
        let mut unfinished = lock(&self.unfinished);
        let with_its_id = unfinished.entry(id_of(&item)).or_default();
        with_its_id.count += 1;
        if let Ok(one) = &mut item {
            one.context.cancel = with_its_id.cancel.clone();
        }
        item
    }

    fn release(&self, id: &str) {
        let mut unfinished = lock(&self.unfinished);
        match unfinished.get_mut(id) {
            Some(Unfinished { count: count @ 2.., .. }) => *count -= 1,
            _ => drop(unfinished.remove(id)),
        }
    }

    /// Returns whether any task had the id.
    pub fn cancel_task(&self, id: &str) -> bool {
        let mut unfinished = lock(&self.unfinished);
        let Some(with_that_id) = unfinished.get_mut(id) else { return false };
        // A task that takes the id from now on gets a token that has not fired.
        std::mem::take(&mut with_that_id.cancel).cancel();
        true
    }

    pub async fn run(&self, item: Item, cancel: &CancellationToken) -> Outcome {
        let outcome = match item {
            Ok(one) => one.run(&self.dispatcher, cancel).await,
            Err(rejection) => self.dispatcher.reject(rejection),
        };
        self.release(&outcome.id);
        outcome
    }

    pub async fn run_all(
        self: &Arc<Self>,
        items: Vec<Item>,
        cancel: CancellationToken,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        let batch = Batch { cancel, ..Batch::default() };
        self.run_batch(items, batch, |outcome| outcomes.push(outcome)).await?;
        Ok(outcomes)
    }

    async fn run_batch(
        self: &Arc<Self>,
        items: Vec<Item>,
        batch: Batch,
        mut take: impl FnMut(Outcome),
    ) -> Result<()> {
        let session = Arc::clone(self);
        let on_end = Arc::new(move |outcome: &Outcome| session.release(&outcome.id));
        let batch = Batch { jobs: self.jobs, on_end, ..batch };
        let (sender, mut outcomes) = mpsc::channel(16);
        let running = batch.run(self.dispatcher.clone(), stream::iter(items), sender);
        let collecting = async {
            while let Some(outcome) = outcomes.recv().await {
                take(outcome);
            }
        };
        let (result, ()) = tokio::join!(running, collecting);
        result
    }

    /// Returns the job's name.
    pub async fn start_job(self: Arc<Self>, mut items: Vec<Item>) -> Result<String> {
        for origin in items.iter_mut().flatten().flat_map(|one| &mut one.context.origin) {
            origin.is_background = true;
        }
        let cancel = self.cancel.child_token();
        let creating = async {
            Job::create(&self.state().await?, &items, &View::default(), cancel.clone()).await
        };
        let job = match creating.await {
            Ok(job) => Arc::new(job),
            Err(why) => {
                for item in &items {
                    self.release(&id_of(item));
                }
                return Err(why);
            }
        };
        let name = job.name().to_owned();
        self.work.clone().spawn(async move {
            let batch = Batch { cancel, job: Some(Arc::clone(&job)), ..Batch::default() };
            let mut worst = Health::Healthy;
            let running =
                self.run_batch(items, batch, |outcome| worst = worst.max(outcome.health()));
            if running.await.is_ok() {
                // If this fails, the job reads as unknown, and its outcomes are still there.
                let _ = job.finish(worst.exit_code(), None).await;
            }
        });
        Ok(name)
    }

    /// The outcomes of a job, once it has ended.
    pub async fn wait(&self, job: &str) -> Result<Vec<Outcome>> {
        let state = self.state().await?;
        let job = self.cancel.run_until_cancelled(state.wait(job)).await.context("cancelled")??;
        let _one_at_a_time = self.loading.lock().await;
        if let Some(agent) = &self.agent {
            agent.until_reading().await;
        }
        let mut outcomes = Vec::new();
        state.outcomes(&job, |outcome, _| outcomes.push(outcome)).await?;
        state.mark_job_fetched(&job).await;
        Ok(outcomes)
    }
}
