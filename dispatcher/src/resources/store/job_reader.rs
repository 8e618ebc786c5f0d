//! Background jobs, as any process lists, stops and waits for them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::records::{IS_IN_SCOPE, Kind, Records};
use super::{State, StopRequest, died_with_owner, now, presence, time_of};
use crate::core::finish::{Failure, OutputOptions};
use crate::core::outcome::{Outcome, Status};
use crate::core::view::View;

/// How many outcomes are read at a time.
const PAGE_ROWS: u32 = 64;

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

impl State {
    /// Every job that is kept, oldest first, or only the one called `name`.
    pub async fn jobs(&self, name: Option<&str>) -> Result<Vec<JobSummary>> {
        let name = name.map(str::to_owned);
        let listing = self.call(move |records| {
            let keys = match &name {
                Some(name) => vec![records.find(Kind::Job, name)?],
                None => records.job_keys()?,
            };
            keys.into_iter().filter_map(|key| records.job_summary(key).transpose()).collect()
        });
        listing.await
    }

    /// Asks a job to cancel the tasks with the id `task`. With none, it stops the whole job and waits
    /// for it to end. A job that has ended is left as it is.
    pub async fn stop(&self, name: &str, task: Option<&str>) -> Result<()> {
        let job = name.to_owned();
        let id = task.map(str::to_owned);
        let asking = self.call(move |records| {
            let key = records.find(Kind::Job, &job)?;
            let requests = match &id {
                Some(id) => records.requests_to_stop(key, id)?,
                None => vec![StopRequest::All],
            };
            let id = id.as_deref().unwrap_or_default();
            ensure!(!requests.is_empty(), "the job {job} has no task `{id}`");
            if let Some(mut owner) = records.reach_owner(key)? {
                for request in requests {
                    // Writing fails if the job has just ended.
                    let _ = owner.write_all(request.to_line().as_bytes());
                }
            }
            Ok(())
        });
        asking.await?;
        if task.is_none() {
            self.wait(name).await?;
        }
        Ok(())
    }

    /// Waits until the job has ended, or its owner has died.
    pub async fn wait(&self, name: &str) -> Result<FinishedJob> {
        let name = name.to_owned();
        let finding = self.call(move |records| {
            let key = records.find(Kind::Job, &name)?;
            Ok((key, records.reach_owner(key)?))
        });
        let (key, owner) = finding.await?;
        if let Some(owner) = owner {
            pipe::Sender::from_file(owner)?.ready(Interest::ERROR).await?;
        }
        let reading = self.call(move |records| {
            let query = "SELECT view, exit_code, error FROM job WHERE record = ?";
            let (view, exit_code, error): (String, _, _) =
                records.sql.query_row(query, [key], |row| row.try_into())?;
            Ok(FinishedJob { key, view: serde_json::from_str(&view)?, exit_code, error })
        });
        reading.await
    }

    /// Hands `take` an outcome for each of the job's tasks, in order, with its time.
    pub async fn outcomes(
        &self,
        job: &FinishedJob,
        mut take: impl FnMut(Outcome, SystemTime),
    ) -> Result<()> {
        let key = job.key;
        let count = self.call(move |records| records.count_tasks(key)).await?;
        for start in (0..count).step_by(PAGE_ROWS as usize) {
            let page = self.call(move |records| records.job_outcomes(key, start)).await?;
            // A report that lacked some outcomes could read as healthy.
            ensure!(!page.is_empty(), "the job has expired");
            for (outcome, at) in page {
                take(outcome, at);
            }
        }
        Ok(())
    }

    /// Records that the job's outcomes have reached somebody, so that it may be the first to go.
    pub async fn mark_job_fetched(&self, job: &FinishedJob) {
        self.mark_fetched(job.key).await;
    }
}

impl Records<'_> {
    /// The way to a job's owner, unless that has gone.
    fn reach_owner(&self, key: i64) -> Result<Option<File>> {
        if let Some(machine) = presence::other_machine(&self.settings.directory, key) {
            bail!("the job is running on {machine}; wait for it or stop it there");
        }
        Ok(presence::reach(&self.settings.directory, key))
    }

    fn job_keys(&self) -> Result<Vec<i64>> {
        let mut query = self.sql.prepare(&format!(
            "SELECT key FROM job JOIN record ON key = record WHERE {IS_IN_SCOPE} ORDER BY key"
        ))?;
        let keys = query.query_map(self.scope(), |row| row.get(0))?;
        Ok(keys.collect::<Result<_, _>>()?)
    }

    /// `None` if the job has just been deleted.
    fn job_summary(&self, key: i64) -> Result<Option<JobSummary>> {
        // This is asked first, because an owner that is gone by now has written all that it will.
        let is_live = presence::is_live(&self.settings.directory, key);
        let mut progress = self.sql.prepare_cached(
            "SELECT id, doing FROM job_task
             WHERE ? AND record = ? AND doing IS NOT NULL AND outcome IS NULL LIMIT 16",
        )?;
        let doing = progress.query_map((is_live, key), |row| row.try_into())?;
        let doing = doing.collect::<Result<BTreeMap<_, _>, _>>()?;
        let mut query = self.sql.prepare_cached(
            "SELECT name, ending, count(position), count(outcome), created_at, workspace
             FROM record JOIN job ON job.record = key LEFT JOIN job_task ON job_task.record = key
             WHERE key = ? GROUP BY key",
        )?;
        let mut rows = query.query([key])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let state = match (row.get::<_, Option<String>>(1)?.as_deref(), is_live) {
            (Some("cancelled"), _) => JobState::Cancelled,
            (Some(_), _) => JobState::Done,
            (None, true) => JobState::Running,
            (None, false) => JobState::Unknown,
        };
        Ok(Some(JobSummary {
            job: row.get(0)?,
            state,
            tasks: row.get(2)?,
            finished: row.get(3)?,
            started_at: humantime::format_rfc3339_seconds(time_of(row.get(4)?)).to_string(),
            cwd: row.get(5)?,
            doing,
        }))
    }

    fn requests_to_stop(&self, key: i64, id: &str) -> Result<Vec<StopRequest>> {
        let mut query =
            self.sql.prepare("SELECT position FROM job_task WHERE record = ? AND id = ?")?;
        let requests = query.query_map((key, id), |row| {
            Ok(StopRequest::Task { position: row.get::<_, u32>(0)? as usize })
        })?;
        Ok(requests.collect::<Result<_, _>>()?)
    }

    fn count_tasks(&self, key: i64) -> Result<u32> {
        let query = "SELECT count(*) FROM job_task WHERE record = ?";
        Ok(self.sql.query_row(query, [key], |row| row.get(0))?)
    }

    /// One page of a job's outcomes, from the task at position `start`.
    fn job_outcomes(&self, key: i64, start: u32) -> Result<Vec<(Outcome, SystemTime)>> {
        let mut query = self.sql.prepare_cached(
            "SELECT id, host, changed_at, outcome FROM job_task
             WHERE record = ? AND position >= ? ORDER BY position LIMIT ?",
        )?;
        let mut page = Vec::new();
        for row in query.query_map((key, start, PAGE_ROWS), |row| row.try_into())? {
            let (id, host, changed_at, line): (String, _, Option<i64>, Option<String>) = row?;
            let outcome = match (line, changed_at) {
                (Some(line), _) => serde_json::from_str(&line)?,
                (None, Some(_)) => died_with_owner().into_outcome(&id, OutputOptions::default()),
                (None, None) => Failure::new(Status::Cancelled, "its owner died before it started")
                    .into_outcome(&id, OutputOptions::default()),
            };
            page.push((Outcome { host, ..outcome }, time_of(changed_at.unwrap_or_else(now))));
        }
        Ok(page)
    }
}
