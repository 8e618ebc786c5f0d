//! What each method of `serve` does.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt, ready};
use futures_util::stream;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::MOST_REQUESTS;
use super::message::Fault;
use crate::plan::Parent;
use crate::report::View;
use crate::source::{Ids, Item};
use crate::state::Job;
use crate::tools::{self, Host};
use crate::{Batch, CancellationToken, Dispatcher, Health, Json, Outcome, lock};

const METHODS: &str = "run, batch, cancel, register_tools and wait";

type Answering = BoxFuture<'static, Result<Json, Fault>>;

pub struct Server {
    dispatcher: Dispatcher,
    parent: Arc<Parent>,
    host: Arc<Host>,
    ids: Mutex<Ids>,
    /// For each id that is in use, what cancels its tasks and how many there are.
    unfinished: Mutex<HashMap<String, (CancellationToken, usize)>>,
    cancel: CancellationToken,
    work: TaskTracker,
    jobs: Option<NonZeroUsize>,
}

fn parse<T: DeserializeOwned>(params: &Json) -> Result<T, Fault> {
    crate::source::parse_object(params.as_str()).map_err(Fault::params)
}

impl Server {
    pub fn new(
        dispatcher: Dispatcher,
        parent: Parent,
        host: Arc<Host>,
        cancel: CancellationToken,
        work: TaskTracker,
        jobs: Option<NonZeroUsize>,
    ) -> Self {
        let (ids, unfinished) = Default::default();
        Self { dispatcher, parent: Arc::new(parent), host, ids, unfinished, cancel, work, jobs }
    }

    pub fn begin(self: &Arc<Self>, method: &str, params: &Json) -> Result<Answering, Fault> {
        let now = |result: serde_json::Value| Ok(ready(Ok(Json::of(&result))).boxed());
        match method {
            "run" => self.run(params),
            "batch" => self.batch(params),
            "wait" => self.wait(params),
            "cancel" => now(json!({ "cancelled": self.cancel(params)? })),
            "register_tools" => now(json!({ "tools": self.register(params)? })),
            _ => {
                Err(Fault::no_method(format!("there is no method `{method}`; there are {METHODS}")))
            }
        }
    }

    fn run(self: &Arc<Self>, params: &Json) -> Result<Answering, Fault> {
        #[derive(Deserialize)]
        struct Params {
            #[serde(default)]
            background: bool,
        }
        let Params { background } = parse(params)?;
        let fields = params.members().into_iter().filter(|(name, _)| name != "background");
        let fields: Vec<String> =
            fields.map(|(name, value)| format!("{}:{value}", json!(name))).collect();
        let (item, server) = (self.admit(&format!("{{{}}}", fields.join(","))), Arc::clone(self));
        if background {
            return Ok(server.start_job(vec![item]).boxed());
        }
        Ok(async move {
            let outcome = match item {
                Ok(task) => server.dispatcher.run_until(task, &server.cancel).await,
                Err(refused) => *refused,
            };
            server.release(&outcome);
            Ok(Json::of(&outcome))
        }
        .boxed())
    }

    fn batch(self: &Arc<Self>, params: &Json) -> Result<Answering, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params {
            tasks: Vec<Json>,
            #[serde(default)]
            background: bool,
        }
        let Params { tasks, background } = parse(params)?;
        if !(1..=MOST_REQUESTS).contains(&tasks.len()) {
            return Err(Fault::params(format!(
                "a batch with no tasks, or over {MOST_REQUESTS}, cannot run"
            )));
        }
        let (items, server) =
            (tasks.iter().map(|task| self.admit(task.as_str())).collect(), Arc::clone(self));
        if background {
            return Ok(server.start_job(items).boxed());
        }
        Ok(async move {
            let mut outcomes = Vec::new();
            server.run_all(items, Batch::default(), |outcome| outcomes.push(outcome)).await?;
            Ok(Json::of(&outcomes))
        }
        .boxed())
    }

    /// From here on the task can be cancelled by its id.
    fn admit(&self, json: &str) -> Item {
        let item = self.parent.child(json).map(|task| lock(&self.ids).assign(task));
        let mut unfinished = lock(&self.unfinished);
        let (cancel, users) = unfinished.entry(crate::source::id_of(&item)).or_default();
        *users += 1;
        item.map(|task| crate::Task { cancel: Some(cancel.clone()), ..task })
    }

    fn release(&self, outcome: &Outcome) {
        let mut unfinished = lock(&self.unfinished);
        match unfinished.get_mut(&outcome.id) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(unfinished.remove(&outcome.id)),
        }
    }

    async fn run_all(
        self: &Arc<Self>,
        items: Vec<Item>,
        batch: Batch,
        mut take: impl FnMut(Outcome),
    ) -> Result<(), Fault> {
        let server = Arc::clone(self);
        let batch = Batch {
            jobs: self.jobs,
            cancel: if batch.job.is_some() { batch.cancel } else { self.cancel.child_token() },
            on_end: Arc::new(move |outcome| server.release(outcome)),
            ..batch
        };
        let (sender, mut outcomes) = mpsc::channel(16);
        let collecting = async {
            while let Some(outcome) = outcomes.recv().await {
                take(outcome);
            }
        };
        tokio::join!(batch.run(self.dispatcher.clone(), stream::iter(items), sender), collecting)
            .0
            .map_err(Fault::server)
    }

    async fn start_job(self: Arc<Self>, items: Vec<Item>) -> Result<Json, Fault> {
        let (ids, cancel) =
            (items.iter().map(crate::source::id_of).collect::<Vec<_>>(), self.cancel.child_token());
        let creating = async {
            Job::create(self.dispatcher.state().await?, &ids, &View::default(), cancel.clone())
                .await
        };
        let job = Arc::new(creating.await.map_err(|why| {
            ids.iter().for_each(|id| self.release(&Outcome::new(id, crate::Status::NotStarted)));
            Fault::server(why)
        })?);
        let started = Json::of(&json!({ "job": job.name() }));
        self.work.clone().spawn(async move {
            let (batch, mut worst) = (
                Batch { cancel, job: Some(Arc::clone(&job)), ..Batch::default() },
                Health::Healthy,
            );
            if self
                .run_all(items, batch, |outcome| worst = worst.max(outcome.health()))
                .await
                .is_ok()
            {
                // Unrecorded, the job reads as unknown, and its outcomes are still there.
                let _ = job.finish(worst.exit_code(), None).await;
            }
        });
        Ok(started)
    }

    fn wait(self: &Arc<Self>, params: &Json) -> Result<Answering, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params {
            job: String,
        }
        let (Params { job }, server) = (parse(params)?, Arc::clone(self));
        let waiting = async move {
            let state = server.dispatcher.state().await?;
            // The user's other jobs are none of this host's business.
            let here = std::env::current_dir()?;
            let is_ours = state
                .jobs(Some(&job))
                .await?
                .iter()
                .all(|job| here == std::path::Path::new(&job.cwd));
            anyhow::ensure!(is_ours, "there is no job {job} in this directory");
            let finished = server.cancel.run_until_cancelled(state.wait(&job)).await;
            let (job, mut outcomes) =
                (anyhow::Context::context(finished, "cancelled")??, Vec::new());
            state.outcomes(&job, |outcome, _| outcomes.push(outcome)).await?;
            state.mark_job_fetched(&job).await;
            Ok(Json::of(&outcomes))
        };
        Ok(waiting.map(|outcomes: anyhow::Result<Json>| outcomes.map_err(Fault::server)).boxed())
    }

    /// Returns whether any task had the id.
    fn cancel(&self, params: &Json) -> Result<bool, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params {
            id: String,
        }
        let Params { id } = parse(params)?;
        // A task that takes the id from now on gets a token that has not fired.
        Ok(lock(&self.unfinished)
            .get_mut(&id)
            .map(|(cancel, _)| std::mem::take(cancel).cancel())
            .is_some())
    }

    /// Returns the names of all the host's tools.
    fn register(&self, params: &Json) -> Result<Vec<String>, Fault> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params {
            tools: Vec<Tool>,
        }
        #[derive(Deserialize)]
        struct Tool {
            name: String,
            #[serde(default)]
            description: String,
        }
        let Params { tools } = parse(params)?;
        for Tool { name, .. } in &tools {
            tools::check_name(name).map_err(Fault::params)?;
            if self.dispatcher.config().tools.contains_key(name) {
                return Err(Fault::params(format!("the tool `{name}` is defined already")));
            }
        }
        tools.into_iter().for_each(|tool| self.host.register(tool.name, tool.description));
        Ok(self.host.tools().into_keys().collect())
    }
}
