//! Running tasks on other machines, through the user's own `ssh`.
//!
//! ```text
//! dispatcher ── ssh ══ sshd ── dispatcher remote ── runner ── script
//! ```
//!
//! The far side plans, confines and judges each task as any dispatcher does. Its command line is
//! fixed: tasks, scripts and secrets reach it on stdin, and it stops all work when that ends.

mod connection;
pub mod far;
mod message;
mod parcel;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use crate::batches::source::Item;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::core::text;
use crate::engine::dispatcher::Dispatcher;
use connection::Connection;
use tokio_util::sync::CancellationToken;

/// The most tasks that wait in memory for their hosts.
const MOST_WAITING: usize = 20_000;

/// The machines that a batch runs on.
pub struct Hosts {
    names: Vec<String>,
    /// The dispatcher's path on each, if it is not in a usual place.
    pub binary: Option<String>,
    /// How many are connected at once.
    pub most_connected: NonZeroUsize,
}

/// One machine of a batch. Its connection opens for the first task, and closes after the last.
pub struct Machine {
    pub(crate) name: String,
    binary: Option<String>,
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    connection: OnceCell<Result<Connection>>,
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}

impl Hosts {
    /// The hosts that are named, and those in a file with one on each line and `#` for comments.
    pub fn new(
        named: &[String],
        file: Option<&Path>,
        most_connected: NonZeroUsize,
    ) -> Result<Self> {
        let listed = file.map(text::read).transpose()?.unwrap_or_default();
        let lines = listed.split(['\n', '\r']).filter_map(|line| line.split('#').next());
        let lines = lines.map(str::trim).filter(|line| !line.is_empty());
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for name in named.iter().map(String::as_str).chain(lines) {
            // ssh puts the name into a ProxyCommand, which a shell runs.
            let is_plain = |c: char| c.is_alphanumeric() || "@.-_:[]%/+".contains(c);
            ensure!(
                !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain),
                "`{name}` is not a host; give [USER@]NAME"
            );
            names.extend(seen.insert(name).then(|| name.to_owned()));
        }
        ensure!(!names.is_empty(), "there are no hosts to run on");
        Ok(Self { names, binary: None, most_connected })
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// Every task for the first host, then for the next. `jobs` is how many run at once on each.
    /// Also returns the [`crate::batches::batch::Batch::jobs`] that keeps all connections busy.
    pub fn spread(
        self,
        items: Vec<Item>,
        jobs: Option<NonZeroUsize>,
    ) -> (BoxStream<'static, Item>, Option<NonZeroUsize>) {
        let most_connected = self.most_connected.get().min(Semaphore::MAX_PERMITS);
        let window =
            NonZeroUsize::new(items.len().saturating_mul(most_connected).min(MOST_WAITING));
        let (items, places) = (Arc::new(items), Arc::new(Semaphore::new(most_connected)));
        let spread = stream::iter(self.names).flat_map(move |name| {
            let turns =
                Arc::new(Semaphore::new(crate::batches::batch::at_once(jobs).min(MOST_WAITING)));
            let (binary, places, items) =
                (self.binary.clone(), Arc::clone(&places), Arc::clone(&items));
            let host =
                Arc::new(Machine { name, binary, places, turns, connection: OnceCell::new() });
            stream::iter(0..items.len()).map(move |index| match items[index].clone() {
                Ok(task) => Ok(Task { host: Some(Arc::clone(&host)), ..task }),
                Err(refused) => {
                    Err(Box::new(Outcome { host: Some(host.name.clone()), ..*refused }))
                }
            })
        });
        (spread.boxed(), window)
    }
}

impl Machine {
    /// Waits until the host is connected, or cannot be, and may be given another task.
    pub(crate) async fn turn(&self, dispatcher: &Dispatcher) -> Option<OwnedSemaphorePermit> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.ok();
        let opening = || async {
            let place = Arc::clone(&self.places).acquire_owned().await?;
            Connection::open(dispatcher, &self.name, self.binary.as_deref(), place).await
        };
        self.connection.get_or_init(opening).await;
        turn
    }

    /// Call it with a turn.
    pub(crate) async fn run(
        &self,
        dispatcher: &Dispatcher,
        task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let (id, not_started) = (task.name(), Status::NotStarted);
        match self.connection.get() {
            Some(Ok(connection)) => connection
                .run(dispatcher, task, cancel)
                .await
                .unwrap_or_else(|why| Outcome::because(&id, not_started, why)),
            Some(Err(why)) => Outcome::because(&id, not_started, why),
            None => Outcome::cancelled_before_start(&id),
        }
    }
}
