//! Batches that can be run again without losing finished work or silently repeating any.
//!
//! A task is recorded as started before it starts, and its outcome before anybody sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;
use sha2::{Digest as _, Sha256};

use super::presence::Presence;
use super::{Kind, Lock, State, now};
use crate::batches::shard::Shard;
use crate::core::json::Json;
use crate::core::outcome::{Health, Outcome, Status};
use crate::core::task::{Adapter, Language, Task};
use crate::core::task::{resolve_path, variable};
use subagent_runner::lock;

/// A larger script is told apart by its size and time, not by its content.
const MOST_HASHED: u64 = 1 << 20;

/// Identifies a task across runs. It is stored and its inputs are not, so how it is made can never
/// change: a new field enters it only when a task sets that field.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Digest([u8; 16]);

/// One run of a named batch.
pub struct Resume {
    state: State,
    key: i64,
    retry_unknown: bool,
    opened_at: i64,
    /// How many identical tasks this run has had, since each of them is work of its own.
    repeats: Mutex<HashMap<Digest, u32>>,
    /// The ids of the tasks that were running when an earlier run died.
    unknown: HashSet<String>,
    /// Each script is read once, so an edit during the run splits nothing.
    scripts: Mutex<HashMap<PathBuf, Digest>>,
    _presence: Presence,
    _only_run: Lock,
}

impl Resume {
    /// Fails if another run has the name. With `retry_unknown`, tasks that were running when an
    /// earlier run died are run again.
    pub async fn open(
        state: &State,
        name: &str,
        shard: Option<Shard>,
        retry_unknown: bool,
    ) -> Result<Self> {
        // Shares run side by side, and have one record, since an edit moves tasks between them.
        let only_run = Lock::take_for("batch", &state.directory, &Shard::qualify(name, shard))?;
        let opening = state.write(|db| {
            let key = state.touch_record(db, Kind::Resume, name)?;
            state.make_room(db, key)?;
            let mut query =
                db.prepare("SELECT id FROM resume_task WHERE record = ? AND outcome IS NULL")?;
            let unknown = query.query_map([key], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok((key, unknown, Presence::announce(&state.directory, key)?))
        });
        let (key, unknown, presence) = opening.await.context("cannot record the batch")?;
        let (state, (repeats, scripts)) = (state.clone(), Default::default());
        Ok(Self {
            state,
            key,
            retry_unknown,
            opened_at: now(),
            repeats,
            unknown,
            scripts,
            _presence: presence,
            _only_run: only_run,
        })
    }

    /// Call it for each task, in order.
    pub(crate) fn identify(&self, task: &Task) -> Digest {
        let content = self.digest_of(task);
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
        let is_unknown = match earlier.await? {
            Some(Some(line)) => {
                let outcome =
                    Outcome { id: id.to_owned(), resumed: true, ..serde_json::from_str(&line)? };
                return Ok(Some(outcome).filter(|outcome| outcome.health() == Health::Healthy));
            }
            Some(None) => true,
            // Editing a task after a crash does not make it safe to run again.
            None => self.unknown.contains(id),
        };
        Ok((is_unknown && !self.retry_unknown)
            .then(|| Outcome { hint: Some("--retry-unknown".into()), ..super::orphaned(id) }))
    }

    pub(crate) async fn start(&self, digest: Digest, id: &str) -> Result<()> {
        self.store(digest, id, None).await?;
        if self.retry_unknown && self.unknown.contains(id) {
            let sql = "DELETE FROM resume_task WHERE record = ? AND id = ? AND outcome IS NULL AND digest != ? AND changed_at <= ?";
            self.state
                .retry(|db| Ok(db.execute(sql, (self.key, id, digest.0, self.opened_at))?))
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn finish(&self, digest: Digest, id: &str, outcome: &Outcome) -> Result<()> {
        if outcome.status == Status::Unknown {
            return Ok(());
        }
        let finished_at = Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        self.store(
            digest,
            id,
            Some(serde_json::to_string(&Outcome { finished_at, ..outcome.clone() })?),
        )
        .await
    }

    async fn store(&self, digest: Digest, id: &str, outcome: Option<String>) -> Result<()> {
        let sql = "INSERT INTO resume_task VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET id = ?3, changed_at = ?4, outcome = ?5";
        let row = (self.key, digest.0, id, now(), &outcome);
        self.state.retry(|db| Ok(db.prepare_cached(sql)?.execute(row)?)).await.map(drop)
    }

    /// Covers what the task does, and not its limits or grants: raising a timeout after a failure
    /// must not repeat the tasks that succeeded. Of a secret it covers only the name.
    fn digest_of(&self, task: &Task) -> Digest {
        let mut hasher = Sha256::new();
        let mut add = |field: &str, value: &[u8]| {
            [field.as_bytes(), &(value.len() as u64).to_be_bytes(), value]
                .iter()
                .for_each(|part| hasher.update(part));
        };
        let cwd = task.cwd.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
        add("label", task.label().as_bytes());
        task.host_name().inspect(|host| add("host", host.as_bytes()));
        add("cwd", &self.digest_of_file(cwd.clone()).0);
        task.script
            .iter()
            .for_each(|script| add("script", &self.digest_of_file(resolve_path(script, &cwd)).0));
        task.code.iter().for_each(|code| add("code", code.as_bytes()));
        if let Some(goal) = &task.goal {
            add(
                "goal",
                Json::of(&(goal, &task.context, &task.model, task.with)).as_str().as_bytes(),
            );
            task.verify.iter().for_each(|script| {
                add("verify", &self.digest_of_file(resolve_path(script, &cwd)).0)
            });
        }
        task.args.iter().for_each(|arg| add("arg", arg.as_encoded_bytes()));
        task.input.iter().for_each(|input| add("input", input.as_str().as_bytes()));
        task.schema.iter().for_each(|schema| add("schema", schema.source().as_str().as_bytes()));
        let language = task.language.filter(|&language| language != Language::Python);
        language
            .iter()
            .for_each(|language| add("language", Json::of(language).as_str().as_bytes()));
        let adapter = task.adapter.filter(|&adapter| adapter != Adapter::Json);
        adapter.iter().for_each(|adapter| add("adapter", Json::of(adapter).as_str().as_bytes()));
        for (name, value) in
            task.env.iter().filter_map(|entry| variable(entry)).collect::<BTreeMap<_, _>>()
        {
            add("env", name.as_encoded_bytes());
            add("value", value.as_encoded_bytes());
        }
        let secrets: BTreeSet<_> =
            task.secret.iter().filter_map(|entry| entry.split('=').next()).collect();
        secrets.iter().for_each(|name| add("secret", name.as_bytes()));
        finish(hasher)
    }

    /// Of where it really is and, for a regular file, what it holds.
    fn digest_of_file(&self, path: PathBuf) -> Digest {
        *lock(&self.scripts).entry(path).or_insert_with_key(|path| {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let hasher =
                Sha256::new().chain_update(real.as_os_str().as_encoded_bytes()).chain_update([0]);
            finish(hasher.chain_update(content(&real).unwrap_or_default()))
        })
    }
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
