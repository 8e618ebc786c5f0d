//! Background jobs: recorded by the process that runs them, and read or stopped by any other.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader, Interest};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::presence::{self, Presence};
use super::{Kind, State, new_name, now, time_of};
use crate::batches::source::{Item, host_of, id_of};
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status};
use crate::front::report::View;
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

/// The request that stops a whole job. Any other is the position of a task.
const STOP_ALL: &str = "all";
const PROGRESS_PAUSE: Duration = Duration::from_millis(250);
const DISK_PATIENCE: Duration = Duration::from_secs(600);

/// A job, as the process that runs it holds it.
pub struct Job {
    state: State,
    key: i64,
    name: String,
    cancel: CancellationToken,
    tasks: Arc<Mutex<HashMap<usize, CancellationToken>>>,
    /// Outcomes that could not be written when they came.
    unrecorded: Mutex<Vec<(usize, String)>>,
    listener: tokio::task::JoinHandle<()>,
    _presence: Presence,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// Its owner is at work.
    Running,
    /// Every task has its outcome.
    Done,
    /// It was stopped.
    Cancelled,
    /// Its owner died.
    Unknown,
}

/// A line of `dispatcher jobs`.
#[derive(Debug, Serialize)]
pub struct JobSummary {
    /// Its name.
    pub job: String,
    /// Where it stands.
    pub state: JobState,
    /// How many tasks it has.
    pub tasks: u32,
    /// How many of them have an outcome.
    pub finished: u32,
    /// When it started, in RFC 3339.
    pub started_at: String,
    /// The directory in which it was started.
    pub cwd: String,
    /// The last progress of some of its running tasks, by id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub doing: BTreeMap<String, String>,
}

/// A job whose owner has gone.
pub struct FinishedJob {
    key: i64,
    /// How its command asked for the outcomes to be printed.
    pub view: View,
    /// What that command exited with, unless it was killed.
    pub exit_code: Option<u8>,
    /// What that command would have said on stderr.
    pub error: Option<String>,
}

impl Job {
    /// Records a job with these tasks. A request to stop all of it fires `cancel`.
    pub async fn create(
        state: &State,
        items: &[Item],
        view: &View,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let name = new_name();
        let creating = state.write(|db| {
            let key = state.touch_record(db, Kind::Job, &name)?;
            db.execute(
                "INSERT INTO job (record, view) VALUES (?, ?)",
                (key, serde_json::to_string(view)?),
            )?;
            let mut add = db
                .prepare("INSERT INTO job_task (record, position, id, host) VALUES (?, ?, ?, ?)")?;
            for (position, item) in (0i64..).zip(items) {
                add.execute((key, position, id_of(item), host_of(item)))?;
            }
            state.make_room(db, key)?;
            Ok((key, Presence::announce(&state.directory, key)?))
        });
        let (key, presence) = creating.await.context("cannot record the job")?;

        let tasks: Arc<Mutex<HashMap<usize, CancellationToken>>> = Arc::default();
        let mut requests =
            BufReader::new(pipe::Receiver::from_file(presence.requests.try_clone()?)?).lines();
        let (all, each) = (cancel.clone(), Arc::clone(&tasks));
        let listener = tokio::spawn(async move {
            while let Ok(Some(request)) = requests.next_line().await {
                match request.parse() {
                    Ok(position) => lock(&each).entry(position).or_default().cancel(),
                    Err(_) => all.cancel(),
                }
            }
        });
        Ok(Self {
            state: state.clone(),
            key,
            name,
            cancel,
            tasks,
            unrecorded: Mutex::default(),
            listener,
            _presence: presence,
        })
    }

    /// The name that `wait` and `stop` take.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A token that fires with `batch`, or when the task is stopped singly.
    pub(crate) fn canceller(
        &self,
        position: usize,
        batch: &CancellationToken,
    ) -> CancellationToken {
        lock(&self.tasks).entry(position).or_insert_with(|| batch.child_token()).clone()
    }

    pub(crate) async fn start(&self, position: usize) -> Result<()> {
        self.update(position, None).await
    }

    /// Keeps a task's latest progress on record, for `jobs`. It never returns.
    pub(crate) async fn follow(
        &self,
        position: usize,
        mut progress: watch::Receiver<String>,
    ) -> Infallible {
        while progress.changed().await.is_ok() {
            let sql = "UPDATE job_task SET doing = ? WHERE record = ? AND position = ?";
            let row = (progress.borrow_and_update().clone(), self.key, position as i64);
            let _ = self.state.retry(|db| Ok(db.prepare_cached(sql)?.execute(row.clone())?)).await;
            tokio::time::sleep(PROGRESS_PAUSE).await;
        }
        std::future::pending().await
    }

    pub(crate) async fn record(&self, position: usize, outcome: &Outcome) {
        lock(&self.tasks).remove(&position);
        let line = Json::of(outcome).as_str().to_owned();
        if self.update(position, Some(&line)).await.is_err() {
            lock(&self.unrecorded).push((position, line));
        }
    }

    async fn update(&self, position: usize, outcome: Option<&str>) -> Result<()> {
        let sql =
            "UPDATE job_task SET changed_at = ?, outcome = ? WHERE record = ? AND position = ?";
        let row = (now(), outcome, self.key, position as i64);
        self.state.retry(|db| Ok(db.prepare_cached(sql)?.execute(row)?)).await.map(drop)
    }

    /// Records the end of the job, and what its command would have said on stderr. A full disk is
    /// given a while to get room, since these outcomes exist nowhere else.
    pub async fn finish(&self, exit_code: u8, error: Option<String>) -> Result<()> {
        let (unrecorded, began) = (std::mem::take(&mut *lock(&self.unrecorded)), Instant::now());
        for (position, line) in unrecorded {
            while let Err(error) = self.update(position, Some(&line)).await {
                ensure!(began.elapsed() < DISK_PATIENCE && !self.cancel.is_cancelled(), error);
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
        let ending = if self.cancel.is_cancelled() { "cancelled" } else { "done" };
        let finishing = self.state.write(|db| {
            let sql = "UPDATE job SET ending = ?, exit_code = ?, error = ? WHERE record = ?";
            db.execute(sql, (ending, exit_code, &error, self.key))?;
            self.state.touch_record(db, Kind::Job, &self.name)?;
            self.state.make_room(db, self.key)
        });
        finishing.await
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl State {
    /// Every job that is kept, oldest first, or only the one called `name`.
    pub async fn jobs(&self, name: Option<&str>) -> Result<Vec<JobSummary>> {
        self.retry(|db| {
            let only = name.map(|name| self.find_record(db, Kind::Job, name)).transpose()?;
            let mut keys = db.prepare(
                "SELECT key FROM job JOIN record ON key = record
                 WHERE (?1 IS NULL OR key = ?1) AND (?2 IS NULL OR fenced AND workspace = ?2)
                 ORDER BY key",
            )?;
            let keys = keys
                .query_map((only, &self.fence), |row| row.get(0))?
                .collect::<Result<Vec<i64>, _>>()?;
            keys.into_iter().filter_map(|key| self.summary(db, key).transpose()).collect()
        })
        .await
    }

    fn summary(&self, db: &Connection, key: i64) -> Result<Option<JobSummary>> {
        // Asked first: an owner that is gone by now has written all that it will.
        let is_live = presence::is_live(&self.directory, key);
        let mut query = db.prepare_cached(
            "SELECT name, ending, count(position), count(outcome), created_at, workspace
             FROM record JOIN job ON job.record = key LEFT JOIN job_task ON job_task.record = key
             WHERE key = ? GROUP BY key",
        )?;
        let mut doing = db.prepare_cached(
            "SELECT id, doing FROM job_task
             WHERE ? AND record = ? AND doing IS NOT NULL AND outcome IS NULL LIMIT 16",
        )?;
        let doing: BTreeMap<_, _> =
            doing.query_map((is_live, key), |row| row.try_into())?.collect::<Result<_, _>>()?;
        let mut rows = query.query_map([key], |row| {
            let state = match (row.get::<_, Option<String>>(1)?.as_deref(), is_live) {
                (Some("cancelled"), _) => JobState::Cancelled,
                (Some(_), _) => JobState::Done,
                (None, true) => JobState::Running,
                (None, false) => JobState::Unknown,
            };
            let started_at = humantime::format_rfc3339_seconds(time_of(row.get(4)?)).to_string();
            Ok(JobSummary {
                job: row.get(0)?,
                state,
                tasks: row.get(2)?,
                finished: row.get(3)?,
                started_at,
                cwd: row.get(5)?,
                doing: doing.clone(),
            })
        })?;
        Ok(rows.next().transpose()?)
    }

    /// Asks a job to cancel the tasks with the id `task`. With none, stops the whole job and waits
    /// for it to end. A job that has ended is left as it is.
    pub async fn stop(&self, name: &str, task: Option<&str>) -> Result<()> {
        let finding = self.retry(|db| {
            let key = self.find_record(db, Kind::Job, name)?;
            let Some(task) = task else { return Ok((key, vec![STOP_ALL.to_owned()])) };
            let mut query =
                db.prepare("SELECT position || '' FROM job_task WHERE record = ? AND id = ?")?;
            let positions =
                query.query_map((key, task), |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?;
            ensure!(!positions.is_empty(), "the job {name} has no task `{task}`");
            Ok((key, positions))
        });
        let (key, requests) = finding.await?;
        if let Some(mut owner) = presence::reach(&self.directory, key) {
            // Writing fails if the job has just ended.
            let _ = requests
                .iter()
                .try_for_each(|request| owner.write_all(format!("{request}\n").as_bytes()));
        }
        if task.is_none() { self.wait(name).await.map(drop) } else { Ok(()) }
    }

    /// Waits until the job has ended, or its owner has died.
    pub async fn wait(&self, name: &str) -> Result<FinishedJob> {
        let key = self.retry(|db| self.find_record(db, Kind::Job, name)).await?;
        if let Some(owner) = presence::reach(&self.directory, key) {
            pipe::Sender::from_file(owner)?.ready(Interest::ERROR).await?;
        }
        self.retry(|db| {
            let sql = "SELECT view, exit_code, error FROM job WHERE record = ?";
            let (view, exit_code, error): (String, _, _) =
                db.query_row(sql, [key], |row| row.try_into())?;
            Ok(FinishedJob { key, view: serde_json::from_str(&view)?, exit_code, error })
        })
        .await
    }

    /// Hands `take` an outcome for each of the job's tasks, in order, with its time.
    pub async fn outcomes(
        &self,
        job: &FinishedJob,
        mut take: impl FnMut(Outcome, SystemTime),
    ) -> Result<()> {
        self.retry(|db| {
            let mut query = db.prepare(
                "SELECT id, host, changed_at, outcome FROM job_task WHERE record = ? ORDER BY position",
            )?;
            for row in query.query_map([job.key], |row| row.try_into())? {
                let (id, host, at, line): (String, _, Option<i64>, Option<String>) = row?;
                let outcome = match line {
                    Some(line) => serde_json::from_str(&line)?,
                    None if at.is_some() => super::orphaned(&id),
                    None => {
                        Outcome::because(&id, Status::Cancelled, "its owner died before it started")
                    }
                };
                take(Outcome { host, ..outcome }, time_of(at.unwrap_or_else(now)));
            }
            Ok(())
        })
        .await
    }

    /// Records that the job's outcomes have reached somebody, so that it may be the first to go.
    pub async fn mark_job_fetched(&self, job: &FinishedJob) {
        self.mark_fetched(job.key).await;
    }
}
