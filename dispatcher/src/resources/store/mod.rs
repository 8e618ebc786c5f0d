//! What outlasts a dispatcher: logs, background jobs and resumable batches, in one SQLite file.
//!
//! There is no daemon. Any number of dispatchers share the file, and a plain successful run never
//! opens it.

mod database;
mod job_reader;
mod job_record;
mod lock;
mod logs;
mod migration;
mod presence;
mod records;
mod resume_record;
mod retention;
mod sharing;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
pub use database::Damaged;
use database::{Database, LockingMode};
pub use job_reader::{FinishedJob, JobState, JobSummary};
pub use job_record::{JobRecord, StopRequest, TaskName};
pub use lock::Lock;
use records::Records;
pub use records::Scope;
pub use resume_record::{Digest, Recorded, ResumeRecord};
use rusqlite::{ErrorCode, TransactionBehavior};
use sharing::Sharing;

use crate::core::finish::Failure;
use crate::core::outcome::Status;
use crate::core::task::Bytes;
use crate::resources::blocking;

const FILE_NAME: &str = "state.db";
const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// The open state file.
#[derive(Clone)]
pub struct State {
    database: Arc<Database>,
    settings: Arc<Settings>,
}

#[derive(Clone)]
struct Settings {
    directory: PathBuf,
    sharing: Sharing,
    /// The device and the inode of the file that is open.
    identity: Option<(u64, u64)>,
    max_bytes: u64,
    scope: Scope,
}

impl State {
    /// Opens the state in `directory`, creating it if need be. A file of a newer version is refused
    /// before anything is written to it.
    pub async fn open(directory: &Path) -> Result<Self> {
        Self::open_as(directory, LockingMode::Normal).await
    }

    /// As [`Self::open`], but it works on a full disk too, by keeping other processes out.
    pub async fn open_to_read(directory: &Path) -> Result<Self> {
        match Self::open(directory).await {
            Err(error) if database::code_of(&error) == Some(ErrorCode::SystemIoFailure) => {
                Self::open_as(directory, LockingMode::Exclusive).await
            }
            opened => opened,
        }
    }

    async fn open_as(directory: &Path, locking_mode: LockingMode) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let opening = async {
            let max_bytes = max_bytes()?;
            let database = Database::open(path.clone(), locking_mode).await?;
            let directory = directory.to_owned();
            let preparing = database.call(move |sql| {
                let sharing = Sharing::of(&directory)?;
                migration::migrate(sql, sharing)?;
                let identity = identity_of_file_in(&directory);
                let directory = directory.clone();
                Ok(Settings { directory, sharing, identity, max_bytes, scope: Scope::All })
            });
            let settings = preparing.await?;
            anyhow::Ok(Self { database: Arc::new(database), settings: Arc::new(settings) })
        };
        opening.await.with_context(|| format!("cannot use {}", path.display()))
    }

    /// Fails if the environment's settings for the state are invalid. Otherwise a run would only
    /// find that out when it has a log to keep, and would go without one.
    pub fn check_settings() -> Result<()> {
        max_bytes().map(drop)
    }

    /// The same state, as one client may see it.
    pub(crate) fn within(&self, scope: &Scope) -> Self {
        let settings = Settings { scope: scope.clone(), ..Settings::clone(&self.settings) };
        Self { database: Arc::clone(&self.database), settings: Arc::new(settings) }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.settings.directory
    }

    /// Whether the file has been removed or replaced, so that nobody else could read what is written.
    pub(crate) async fn was_removed(&self) -> bool {
        let comparing = self.call(|Records { settings, .. }| {
            Ok(identity_of_file_in(&settings.directory) != settings.identity)
        });
        comparing.await.unwrap_or(true)
    }

    /// Waits until all that has been written would survive a power cut. It is done outside the store's
    /// thread, so that the tasks which start together share one wait for the disk.
    async fn flush(&self) -> Result<()> {
        // A rollback journal is flushed by each transaction.
        if self.settings.sharing == Sharing::Network {
            return Ok(());
        }
        // SQLite holds no lock on its log, so closing it here drops none.
        let log = self.directory().join(format!("{FILE_NAME}-wal"));
        Ok(blocking::run(|| File::open(log)?.sync_data()).await?)
    }

    /// Runs `work` on the store's thread. Each of its statements is a transaction of its own.
    async fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&Records<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let settings = Arc::clone(&self.settings);
        self.database.call(move |sql| work(&Records { sql, settings: &settings })).await
    }

    /// As [`Self::call`], in one transaction that may write.
    async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Records<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let settings = Arc::clone(&self.settings);
        let writing = self.database.call(move |sql| {
            let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let done = work(&Records { sql: &transaction, settings: &settings })?;
            transaction.commit()?;
            Ok(done)
        });
        writing.await
    }

    /// Lets a record be deleted before those that nobody has seen. A state that is full must stay
    /// readable, so a failure is ignored.
    async fn mark_fetched(&self, key: i64) {
        let _ = self.write(move |records| records.mark_fetched(key)).await;
    }
}

/// What became of a task that has a recorded start and no recorded end.
pub fn died_with_owner() -> Failure {
    Failure::new(Status::Unknown, "it was running when its owner died")
}

fn identity_of_file_in(directory: &Path) -> Option<(u64, u64)> {
    directory.join(FILE_NAME).metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn max_bytes() -> Result<u64> {
    let Ok(size) = std::env::var("DISPATCHER_STATE_SIZE") else { return Ok(DEFAULT_MAX_BYTES) };
    size.parse().map(|Bytes(bytes)| bytes).map_err(|why| anyhow!("DISPATCHER_STATE_SIZE: {why}"))
}

fn private_directory(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Times are stored as seconds since 1970.
fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn time_of(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs())
}
