//! The record of a background job, as the process that runs the job writes it.

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;

use super::presence::Presence;
use super::records::{Kind, new_name};
use super::{State, now};
use crate::core::view::View;

/// What tells a job's task from its others.
pub struct TaskName {
    pub id: String,
    pub host: Option<String>,
}

/// What another process can ask of a job. Each is sent as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopRequest {
    All,
    Task { position: usize },
}

impl StopRequest {
    pub(super) fn to_line(self) -> String {
        match self {
            Self::All => "all\n".into(),
            Self::Task { position } => format!("{position}\n"),
        }
    }
}

/// The requests to stop that reach one job.
pub struct StopRequests(Lines<BufReader<pipe::Receiver>>);

impl StopRequests {
    pub async fn next(&mut self) -> Option<StopRequest> {
        let line = self.0.next_line().await.ok()??;
        Some(line.parse().map_or(StopRequest::All, |position| StopRequest::Task { position }))
    }
}

/// The job counts as running for as long as this exists.
pub struct JobRecord {
    state: State,
    key: i64,
    name: String,
    presence: Presence,
}

impl JobRecord {
    pub async fn create(state: &State, tasks: Vec<TaskName>, view: &View) -> Result<Self> {
        let view = serde_json::to_string(view)?;
        let creating = state.write(move |records| {
            let name = new_name();
            let key = records.touch(Kind::Job, &name)?;
            records.sql.execute("INSERT INTO job (record, view) VALUES (?, ?)", (key, &view))?;
            records.make_room_for_new_work(key)?;
            let mut insert = records
                .sql
                .prepare("INSERT INTO job_task (record, position, id, host) VALUES (?, ?, ?, ?)")?;
            for (position, task) in (0i64..).zip(&tasks) {
                insert.execute((key, position, &task.id, &task.host))?;
            }
            Ok((key, name, Presence::announce(records.settings, key)?))
        });
        let (key, name, presence) = creating.await?;
        Ok(Self { state: state.clone(), key, name, presence })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn stop_requests(&self) -> Result<StopRequests> {
        let requests = pipe::Receiver::from_file(self.presence.requests.try_clone()?)?;
        Ok(StopRequests(BufReader::new(requests).lines()))
    }

    /// Records that a task has started or, with its outcome as a line of JSON, that it has ended.
    pub async fn update_task(&self, position: usize, outcome: Option<String>) -> Result<()> {
        let row = (now(), outcome, self.key, position as i64);
        let updating = self.state.call(move |records| {
            let mut update = records.sql.prepare_cached(
                "UPDATE job_task SET changed_at = ?, outcome = ? WHERE record = ? AND position = ?",
            )?;
            Ok(update.execute((row.0, &row.1, row.2, row.3))?)
        });
        updating.await.map(drop)
    }

    pub async fn update_progress(&self, position: usize, progress: String) -> Result<()> {
        let key = self.key;
        let updating = self.state.call(move |records| {
            let statement = "UPDATE job_task SET doing = ? WHERE record = ? AND position = ?";
            Ok(records.sql.prepare_cached(statement)?.execute((&progress, key, position as i64))?)
        });
        updating.await.map(drop)
    }

    pub async fn end(
        &self,
        was_cancelled: bool,
        exit_code: u8,
        error: Option<String>,
    ) -> Result<()> {
        let key = self.key;
        let name = self.name.clone();
        let ending = if was_cancelled { "cancelled" } else { "done" };
        let writing = self.state.write(move |records| {
            let statement = "UPDATE job SET ending = ?, exit_code = ?, error = ? WHERE record = ?";
            records.sql.execute(statement, (ending, exit_code, &error, key))?;
            records.touch(Kind::Job, &name)?;
            records.make_room(key)
        });
        writing.await
    }
}
