//! The connection to SQLite, on a thread of its own.
//!
//! A write can wait for the disk or for another process. The threads that supervise tasks must not.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode};
use tokio::sync::oneshot;

/// How long another process may keep the file locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
const THREAD_HAS_ENDED: &str = "the store's thread has ended";

#[derive(Clone, Copy)]
pub enum LockingMode {
    Normal,
    /// It needs no file of shared memory, and so no room on the disk.
    Exclusive,
}

/// The context of an error that comes from a corrupt file. It says what to do.
#[derive(Debug)]
pub struct Damaged(PathBuf);

impl fmt::Display for Damaged {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "the state is damaged; to start afresh, move {}* away while no dispatcher runs. Its \
             logs and jobs are then gone, and --resume runs every task again, unless you salvage \
             them with the .recover command of sqlite3",
            self.0.display()
        )
    }
}

type Request = Box<dyn FnOnce(&mut Connection) + Send>;

/// Requests are carried out in the order in which they were made.
pub struct Database {
    /// Both are `None` only while it is dropped.
    requests: Option<mpsc::Sender<Request>>,
    thread: Option<JoinHandle<()>>,
    path: PathBuf,
}

impl Database {
    pub async fn open(path: PathBuf, locking_mode: LockingMode) -> Result<Self> {
        let (requests, queued) = mpsc::channel::<Request>();
        let (report, opened) = oneshot::channel();
        let for_thread = path.clone();
        let serve = move || match connect(&for_thread, locking_mode) {
            Ok(mut connection) => {
                let _ = report.send(Ok(()));
                for request in queued {
                    request(&mut connection);
                }
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("store".into()).spawn(serve)?;
        opened.await.context(THREAD_HAS_ENDED)?.map_err(|error| with_advice(error, &path))?;
        Ok(Self { requests: Some(requests), thread: Some(thread), path })
    }

    /// Runs `work`, and runs it again for as long as another process has the file locked.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let asked_at = Instant::now();
        let request = move |connection: &mut Connection| loop {
            let result = work(connection);
            let is_busy = result.as_ref().err().and_then(code_of) == Some(ErrorCode::DatabaseBusy);
            if !is_busy || reply.is_closed() || asked_at.elapsed() > BUSY_TIMEOUT {
                return drop(reply.send(result));
            }
            // Processes that were kept out together must not come back together.
            thread::sleep(Duration::from_millis(fastrand::u64(1..=4)));
        };
        if let Some(requests) = &self.requests {
            // If this fails, so does the wait for the answer.
            let _ = requests.send(Box::new(request));
        }
        answer.await.context(THREAD_HAS_ENDED)?.map_err(|error| with_advice(error, &self.path))
    }
}

/// The connection is closed before the process can exit, so that SQLite tidies its log away.
impl Drop for Database {
    fn drop(&mut self) {
        self.requests = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn connect(path: &Path, locking_mode: LockingMode) -> Result<Connection> {
    super::private_directory(path.parent().unwrap_or(path))?;
    // SQLite gives its other files the mode of this one. It is closed before SQLite has a lock on
    // it, because closing a descriptor drops the whole process's locks.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::ZERO)?;
    let mode = match locking_mode {
        LockingMode::Normal => "NORMAL",
        LockingMode::Exclusive => "EXCLUSIVE",
    };
    connection.pragma_update(None, "locking_mode", mode)?;
    Ok(connection)
}

fn with_advice(error: anyhow::Error, path: &Path) -> anyhow::Error {
    match code_of(&error) {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            error.context(Damaged(path.to_owned()))
        }
        _ => error,
    }
}

pub fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}
