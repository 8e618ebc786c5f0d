//! What outlasts a dispatcher: logs, background jobs and resumable batches, in one SQLite file.
//!
//! There is no daemon. Any number of dispatchers share the file, and a plain successful run never
//! opens it.

mod job;
mod lock;
mod log;
mod presence;
mod resume;
mod retention;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior};

pub use job::{FinishedJob, Job, JobState, JobSummary};
pub use lock::Lock;
pub use log::Log;
pub(crate) use resume::Digest;
pub use resume::Resume;

use crate::core::outcome::{Outcome, Status};
use crate::core::task::Bytes;
use crate::random;

const FILE_NAME: &str = "state.db";
/// Entry N takes a file from version N to version N + 1.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("version2.sql")];
const DEFAULT_SIZE: u64 = 256 << 20;
/// How long another process may keep the file locked.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
enum Kind {
    Log = 0,
    Job = 1,
    Resume = 2,
}

/// The open state file.
#[derive(Clone)]
pub struct State {
    connection: Arc<Mutex<Connection>>,
    directory: PathBuf,
    most_bytes: u64,
    /// The workspace to which it is fenced.
    fence: Option<String>,
}

impl State {
    /// Opens the state in `directory`, creating it if need be. A file of a newer version is refused
    /// before anything is written to it.
    pub async fn open(directory: &Path) -> Result<Self> {
        Self::open_as(directory, "NORMAL").await
    }

    /// As [`Self::open`], but it works on a full disk too, by keeping other processes out.
    pub async fn open_to_read(directory: &Path) -> Result<Self> {
        match Self::open(directory).await {
            Err(error) if code_of(&error) == Some(ErrorCode::SystemIoFailure) => {
                Self::open_as(directory, "EXCLUSIVE").await
            }
            opened => opened,
        }
    }

    async fn open_as(directory: &Path, locking_mode: &str) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let opening = async {
            private_directory(directory)?;
            // SQLite gives its other files the mode of this one. It is closed before SQLite has a
            // lock on it, because closing a descriptor drops the whole process's locks.
            let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
            let connection = Connection::open(&path)?;
            connection.busy_timeout(Duration::ZERO)?;
            connection.pragma_update(None, "locking_mode", locking_mode)?;
            let connection = Arc::new(Mutex::new(connection));
            let state = Self {
                connection,
                directory: directory.to_owned(),
                most_bytes: size_limit()?,
                fence: None,
            };
            state.retry(migrate).await?;
            anyhow::Ok(state)
        };
        opening.await.with_context(|| format!("cannot use {}", path.display()))
    }

    /// With a workspace, the state reaches only the jobs and logs that were made under that fence.
    pub(crate) fn fenced(self, workspace: Option<&Path>) -> Self {
        Self { fence: workspace.map(|path| path.to_string_lossy().into_owned()), ..self }
    }

    /// Runs `work` in a transaction that may write.
    async fn write<T>(&self, work: impl Fn(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.retry(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let done = work(&transaction)?;
            transaction.commit()?;
            Ok(done)
        })
        .await
    }

    /// Waits for other processes without blocking the thread, which supervises tasks.
    async fn retry<T>(&self, mut work: impl FnMut(&mut Connection) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let done = work(&mut subagent_runner::lock(&self.connection));
            let code = done.as_ref().err().and_then(code_of);
            if code != Some(ErrorCode::DatabaseBusy) || began.elapsed() > PATIENCE {
                return done;
            }
            tokio::time::sleep(Duration::from_millis(1 + random() % 4)).await;
        }
    }
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

fn migrate(connection: &mut Connection) -> Result<()> {
    let version = |connection: &Connection| -> Result<usize> {
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            bail!(
                "it is from a newer dispatcher (format {version}; this one reads up to {})",
                MIGRATIONS.len()
            );
        }
        Ok(version as usize)
    };
    // Closing would otherwise write what a newer version left in its log into the file.
    let log = format!("{}-wal", connection.path().unwrap_or_default());
    let has_log = std::fs::metadata(log).is_ok_and(|log| log.len() > 0);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    let found = version(connection)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    if found == 0 {
        connection.pragma_update(None, "auto_vacuum", "FULL")?;
    }
    // NORMAL loses nothing when a process dies, and spares each task two flushes to disk.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 8388608",
    )?;
    if found < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in &MIGRATIONS[version(&transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(())
}

fn size_limit() -> Result<u64> {
    let Ok(size) = std::env::var("DISPATCHER_STATE_SIZE") else { return Ok(DEFAULT_SIZE) };
    size.parse().map(|Bytes(bytes)| bytes).map_err(|why| anyhow!("DISPATCHER_STATE_SIZE: {why}"))
}

fn private_directory(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl State {
    /// Adds a record, or marks the one with this name as in use. Returns its key.
    fn touch_record(&self, connection: &Connection, kind: Kind, name: &str) -> Result<i64> {
        let here = || std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
        let workspace = self.fence.clone().unwrap_or_else(here);
        let sql = "INSERT INTO record (kind, name, workspace, created_at, touched_at, fenced)
                   VALUES (?1, ?2, ?3, ?4, ?4, ?5)
                   ON CONFLICT DO UPDATE SET touched_at = ?4 RETURNING key";
        let row = (kind as u8, name, workspace, now(), self.fence.is_some());
        Ok(connection.prepare_cached(sql)?.query_row(row, |row| row.get(0))?)
    }

    fn find_record(&self, connection: &Connection, kind: Kind, name: &str) -> Result<i64> {
        let sql = "SELECT key FROM record
                   WHERE kind = ?1 AND name = ?2 AND (?3 IS NULL OR fenced AND workspace = ?3)";
        let key = connection.query_row(
            sql,
            (kind as u8, name.trim().to_lowercase(), &self.fence),
            |row| row.get(0),
        );
        let noun = if let Kind::Log = kind { "log" } else { "job" };
        let advice = format!("give the `{noun}` that was printed, unless it has expired");
        key.optional()?.with_context(|| format!("there is no {noun} {name}; {advice}"))
    }

    /// Lets a record go before those that nobody has seen. A state that is full stays readable, so
    /// failure is no matter.
    async fn mark_fetched(&self, key: i64) {
        let _ = self
            .write(|db| {
                Ok(db.execute(
                    "UPDATE record SET fetched = 1, touched_at = ? WHERE key = ?",
                    [now(), key],
                )?)
            })
            .await;
    }
}

/// The outcome of a task that has a recorded start and no recorded end.
fn orphaned(id: &str) -> Outcome {
    Outcome::because(id, Status::Unknown, "it was running when its owner died")
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn time_of(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs())
}

/// A name for a log or a job, without letters that look like digits.
fn new_name() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let bits = random();
    (0..10).map(|place| char::from(ALPHABET[(bits >> (5 * place)) as usize % 32])).collect()
}
