//! Running tasks on other machines, through the user's own `ssh`.
//!
//! ```text
//! dispatcher ── ssh ══ sshd ── dispatcher remote ── runner ── script
//! ```
//!
//! The far side plans, confines and judges each task as any dispatcher does. Its command line is
//! fixed: tasks, scripts and secrets reach it on stdin, and it stops all work when that ends.

mod connection;
mod login;
pub mod message;
pub mod packed;
pub mod proxy;
mod route;
mod ssh;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use connection::Connection;
use message::Settings;
pub use ssh::Ssh;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::core::finish::{Draft, Failure};
use crate::core::task::ResolvedTask;
use crate::resources::queue::{Permit, Queue};
use crate::resources::secrets::Secrets;

/// Where a task runs, if that is another machine.
#[derive(Clone)]
pub struct Placement {
    pub machine: Arc<Machine>,
    /// The directory of the task's manifest, which is its `cwd` on this machine only.
    pub manifest_directory: Option<PathBuf>,
}

/// What connections need of their dispatcher.
pub struct Connector {
    pub ssh: Ssh,
    pub secrets: Arc<Secrets>,
    pub settings: Settings,
}

/// One host of a batch. Its connection opens for the first task, and closes after the last.
pub struct Machine {
    pub name: String,
    /// The dispatcher's path there, if it is not in a usual place.
    binary: Option<String>,
    /// The queue for this host's tasks.
    pub tasks: Queue,
    /// The queue for connections, which all hosts of the batch share.
    pub connections: Queue,
    connection: OnceCell<Result<Connection>>,
}

impl Machine {
    pub fn new(name: String, binary: Option<String>, tasks: Queue, connections: Queue) -> Self {
        Self { name, binary, tasks, connections, connection: OnceCell::new() }
    }

    /// Waits until the host is connected, or cannot be. The connection keeps its `permit`.
    pub async fn connect(&self, connector: &Connector, permit: impl Future<Output = Permit>) {
        let opening = || async {
            let permit = permit.await;
            let login = login::log_in(&connector.ssh, &self.name, self.binary.as_deref()).await?;
            Ok(Connection::new(login, connector, permit))
        };
        self.connection.get_or_init(opening).await;
    }
}

impl Placement {
    /// Runs the task there, after [`Machine::connect`]. Dropping the future stops the task.
    pub async fn run(
        &self,
        task: ResolvedTask,
        cancel: &CancellationToken,
    ) -> Result<Draft, Failure> {
        match self.machine.connection.get() {
            Some(Ok(connection)) => {
                connection.run(task, self.manifest_directory.clone(), cancel).await
            }
            Some(Err(why)) => Err(Failure::not_started(why)),
            None => Err(Failure::cancelled_before_start()),
        }
    }
}
