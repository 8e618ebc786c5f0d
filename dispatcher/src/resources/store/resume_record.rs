//! The record of a resumable batch: for each task, that it has started, and then its outcome.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::presence::Presence;
use super::records::Kind;
use super::{State, now};
use crate::core::outcome::Outcome;

/// Identifies a task across runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 16]);

/// What earlier runs have recorded of a task.
pub enum Recorded {
    Nothing,
    /// It started, and its end is not known.
    Start,
    Outcome(Box<Outcome>),
}

/// The record is kept from expiring for as long as this exists.
pub struct ResumeRecord {
    state: State,
    key: i64,
    opened_at: i64,
    /// Whether earlier runs had recorded no task when it was opened.
    was_empty: bool,
    /// The ids of the tasks that were running when an earlier run died.
    unfinished_ids: HashSet<String>,
    _presence: Presence,
}

impl State {
    /// Deletes the record of the resumable batch `name`, so that all its tasks would run again.
    pub async fn forget_batch(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.write(move |records| records.forget_batch(&name)).await
    }
}

impl ResumeRecord {
    pub async fn open(state: &State, name: &str) -> Result<Self> {
        let name = name.to_owned();
        let opening = state.write(move |records| {
            let key = records.touch(Kind::Resume, &name)?;
            let query = "SELECT NOT EXISTS (SELECT * FROM resume_task WHERE record = ?)";
            let was_empty = records.sql.query_row(query, [key], |row| row.get(0))?;
            // A batch that has begun can always be finished.
            if was_empty { records.make_room_for_new_work(key) } else { records.make_room(key) }?;
            let query = "SELECT id FROM resume_task WHERE record = ? AND outcome IS NULL";
            let mut query = records.sql.prepare(query)?;
            let ids = query.query_map([key], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok((key, was_empty, ids, Presence::announce(records.settings, key)?))
        });
        let (key, was_empty, unfinished_ids, _presence) = opening.await?;
        let state = state.clone();
        Ok(Self { state, key, opened_at: now(), was_empty, unfinished_ids, _presence })
    }

    /// Whether a task with this id, whatever its content, was running when an earlier run died.
    pub fn was_unfinished(&self, id: &str) -> bool {
        self.unfinished_ids.contains(id)
    }

    pub async fn find(&self, digest: Digest) -> Result<Recorded> {
        if self.was_empty {
            return Ok(Recorded::Nothing);
        }
        let key = self.key;
        let finding = self.state.call(move |records| {
            let query = "SELECT outcome FROM resume_task WHERE record = ? AND digest = ?";
            let mut query = records.sql.prepare_cached(query)?;
            let row = query.query_row((key, digest.0), |row| row.get::<_, Option<String>>(0));
            Ok(match row.optional()? {
                None => Recorded::Nothing,
                Some(None) => Recorded::Start,
                Some(Some(line)) => Recorded::Outcome(serde_json::from_str(&line)?),
            })
        });
        finding.await
    }

    /// Records that a task has started or, with its outcome, that it has ended.
    pub async fn update(&self, digest: Digest, id: &str, outcome: Option<Outcome>) -> Result<()> {
        let key = self.key;
        let id = id.to_owned();
        let updating = self.state.call(move |records| {
            let line = outcome.as_ref().map(serde_json::to_string).transpose()?;
            let mut insert = records.sql.prepare_cached(
                "INSERT INTO resume_task VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET id = ?3, changed_at = ?4, outcome = ?5",
            )?;
            Ok(insert.execute((key, digest.0, &id, now(), line))?)
        });
        updating.await.map(drop)
    }

    /// Records that a task is about to start. Were that lost in a power cut, it would run twice.
    pub async fn record_start(&self, digest: Digest, id: &str) -> Result<()> {
        self.update(digest, id, None).await?;
        self.state.flush().await
    }

    /// Forgets the unfinished starts of earlier versions of a task, which now runs as `digest`.
    pub async fn forget_earlier_starts(&self, digest: Digest, id: &str) -> Result<()> {
        let key = self.key;
        let id = id.to_owned();
        let opened_at = self.opened_at;
        let deleting = self.state.call(move |records| {
            let statement = "DELETE FROM resume_task
                WHERE record = ? AND id = ? AND outcome IS NULL AND digest != ? AND changed_at <= ?";
            Ok(records.sql.execute(statement, (key, &id, digest.0, opened_at))?)
        });
        deleting.await.map(drop)
    }
}
