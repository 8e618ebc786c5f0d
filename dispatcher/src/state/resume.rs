//! Batches that can be run again without losing finished work or silently repeating any.
//!
//! A task is recorded as started before it starts, and its outcome before anybody sees it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;
use sha2::{Digest as _, Sha256};

use super::presence::Presence;
use super::{Kind, Lock, State, touch_record};
use crate::task::resolve_path;
use crate::{Health, Outcome, Status, Task, lock};

/// A larger script is told apart by its size and time, not by its content.
const MOST_HASHED: u64 = 1 << 20;

/// Identifies a task across runs. It is stored, so changing how it is made needs a migration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Digest([u8; 16]);

/// One run of a named batch.
pub struct Resume {
    state: State,
    key: i64,
    retry_unknown: bool,
    /// How many identical tasks this run has had, since each of them is work of its own.
    repeats: Mutex<HashMap<Digest, u32>>,
    _presence: Presence,
    _only_run: Lock,
}

impl Resume {
    /// Fails if another run has the name. With `retry_unknown`, tasks that were running when an
    /// earlier run died are run again.
    pub async fn open(state: &State, name: &str, retry_unknown: bool) -> Result<Self> {
        let only_run = Lock::take_for("batch", &state.directory, name)?;
        let opening = state.write(|db| {
            let key = touch_record(db, Kind::Resume, name)?;
            state.make_room(db, key)?;
            Ok((key, Presence::announce(&state.directory, key)?))
        });
        let (key, presence) = opening.await.context("cannot record the batch")?;
        let (state, repeats) = (state.clone(), Mutex::default());
        Ok(Self { state, key, retry_unknown, repeats, _presence: presence, _only_run: only_run })
    }

    /// Call it for each task, in order.
    pub(crate) fn identify(&self, task: &Task) -> Digest {
        let content = digest_of(task);
        let repeat =
            *lock(&self.repeats).entry(content).and_modify(|count| *count += 1).or_default();
        finish(Sha256::new().chain_update(content.0).chain_update(repeat.to_be_bytes()))
    }

    /// The outcome that stands from an earlier run, if the task is not to run again.
    pub(crate) async fn recall(&self, digest: Digest, id: &str) -> Result<Option<Outcome>> {
        let earlier = self.state.retry(|db| {
            let mut query = db.prepare_cached(
                "SELECT outcome FROM resume_task WHERE record = ? AND digest = ?",
            )?;
            Ok(query
                .query_row((self.key, digest.0), |row| row.get::<_, Option<String>>(0))
                .optional()?)
        });
        Ok(match earlier.await? {
            Some(Some(line)) => Some(serde_json::from_str::<Outcome>(&line)?)
                .filter(|outcome| outcome.health() == Health::Healthy)
                .map(|outcome| Outcome { id: id.to_owned(), resumed: true, ..outcome }),
            Some(None) if !self.retry_unknown => {
                let unknown =
                    Outcome::because(id, Status::Unknown, "it was running when its owner died");
                Some(Outcome { hint: Some("--retry-unknown".into()), ..unknown })
            }
            _ => None,
        })
    }

    pub(crate) async fn start(&self, digest: Digest) -> Result<()> {
        self.store(digest, None).await
    }

    pub(crate) async fn finish(&self, digest: Digest, outcome: &Outcome) -> Result<()> {
        if outcome.status == Status::Unknown {
            return Ok(());
        }
        let finished_at = Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        self.store(
            digest,
            Some(serde_json::to_string(&Outcome { finished_at, ..outcome.clone() })?),
        )
        .await
    }

    async fn store(&self, digest: Digest, outcome: Option<String>) -> Result<()> {
        let storing = self.state.retry(|db| {
            let mut statement =
                db.prepare_cached("INSERT OR REPLACE INTO resume_task VALUES (?, ?, ?)")?;
            Ok(statement.execute((self.key, digest.0, &outcome))?)
        });
        storing.await.map(drop)
    }
}

/// Covers what the task does, and not its limits or grants: raising a timeout after a failure must
/// not repeat the tasks that succeeded. Of a secret it covers only the name.
fn digest_of(task: &Task) -> Digest {
    let cwd = task.cwd.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    let cwd = cwd.canonicalize().unwrap_or(cwd);
    let script = task.script.as_deref().map(|script| resolve_path(script, &cwd));
    let secrets: Vec<_> = task.secret.iter().map(|entry| entry.split('=').next()).collect();
    let args: Vec<&[u8]> = task.args.iter().map(|arg| arg.as_encoded_bytes()).collect();
    let fields = (
        task.label(),
        cwd.to_string_lossy(),
        script.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy()),
        (&task.code, task.language.unwrap_or_default()),
        (args, &task.input, &task.env, secrets),
        (task.adapter.unwrap_or_default(), task.schema.as_ref().map(|schema| schema.source())),
    );
    let fields = serde_json::to_vec(&fields).unwrap_or_default();
    finish(
        Sha256::new()
            .chain_update(fields)
            .chain_update(script.and_then(|s| content(&s)).unwrap_or_default()),
    )
}

fn content(script: &Path) -> Option<Vec<u8>> {
    let metadata = script.metadata().ok().filter(|metadata| metadata.is_file())?;
    if metadata.len() <= MOST_HASHED {
        return std::fs::read(script).ok();
    }
    let modified = metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(format!("{} {}", metadata.len(), modified.as_nanos()).into_bytes())
}

fn finish(hasher: Sha256) -> Digest {
    let hash = hasher.finalize();
    Digest(std::array::from_fn(|index| hash[index]))
}
