//! Starting the user's `ssh`: with which options, and how many logins at once.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use subagent_runner::lock;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::OnceCell;

use super::proxy;
use super::route::{FirstHop, Route};
use crate::resources::blocking;
use crate::resources::pool::{CommandLine, Daemon, Pool, Scratch};
use crate::resources::queue::{Permit, Queue};

/// These turn off what a user has configured for interactive logins: a terminal, a command on
/// either side, and the forwarding of ports, the agent and X11.
const SESSION_OPTIONS: [&str; 6] = [
    "-T",
    "-oRemoteCommand=none",
    "-oPermitLocalCommand=no",
    "-oClearAllForwardings=yes",
    "-oForwardAgent=no",
    "-oForwardX11=no",
];
/// By default, sshd starts to drop connections once 10 have yet to log in (`MaxStartups`). This
/// leaves two of those for other people.
const MAX_LOGINS_PER_SERVER: usize = 8;
const MAX_CONFIGURATION_BYTES: u64 = 1 << 20;

pub struct Ssh {
    pool: Arc<Pool>,
    /// The dispatcher's binary.
    executable: PathBuf,
    /// The shell for proxy commands, which is installed for the first host that has one.
    /// With it is the scratch directory that holds it, which must not be removed meanwhile.
    proxy_shell: OnceCell<(PathBuf, Arc<Scratch>)>,
    login_queues: Mutex<HashMap<FirstHop, Queue>>,
}

impl Ssh {
    pub fn new(pool: Arc<Pool>, executable: PathBuf) -> Self {
        Self { pool, executable, proxy_shell: OnceCell::new(), login_queues: Mutex::default() }
    }

    /// Asks ssh how it would reach the host. It does not connect to the host for that.
    pub async fn route(&self, host: &str) -> Result<Route> {
        // The command is not run. Without one, ssh would refuse `ForkAfterAuthentication`.
        let (ssh, stdout, stdin) = self.start(&["-G", "--", host, "true"], BTreeMap::new()).await?;
        drop(stdin);
        let mut printed = Vec::new();
        stdout.take(MAX_CONFIGURATION_BYTES).read_to_end(&mut printed).await?;
        ssh.end().await;
        Ok(Route::parse(&String::from_utf8_lossy(&printed)))
    }

    /// Waits until the route's first server can take another login. Keep the permit until that
    /// login has succeeded or failed.
    pub async fn wait_to_log_in(&self, route: &Route) -> Permit {
        let queue = lock(&self.login_queues)
            .entry(route.first_hop.clone())
            .or_insert_with(|| Queue::new(MAX_LOGINS_PER_SERVER))
            .clone();
        queue.wait().await
    }

    /// Starts a command on the host. Returns the ssh, its stdout and its stdin.
    pub async fn run(
        &self,
        host: &str,
        route: &Route,
        command: &str,
    ) -> Result<(Daemon, Receiver, Sender)> {
        let mut env = BTreeMap::new();
        if route.first_hop == FirstHop::Proxy {
            env.insert("SHELL".into(), self.proxy_shell().await?.into());
        }
        let options = route.options.iter().map(String::as_str);
        self.start(&options.chain(["--", host, command]).collect::<Vec<_>>(), env).await
    }

    async fn proxy_shell(&self) -> Result<&PathBuf> {
        let installing = || {
            let scratch = self.pool.scratch();
            let executable = self.executable.clone();
            blocking::run(move || {
                proxy::install_shell(scratch.path(), &executable).map(|shell| (shell, scratch))
            })
        };
        let installed = self.proxy_shell.get_or_try_init(installing).await;
        installed.map(|(shell, _)| shell).context("cannot prepare the shell for ssh's proxy")
    }

    async fn start(
        &self,
        arguments: &[&str],
        env: BTreeMap<OsString, OsString>,
    ) -> Result<(Daemon, Receiver, Sender)> {
        let fixed = ["ssh"].into_iter().chain(proxy::OPTIONS_FOR_EVERY_SSH).chain(SESSION_OPTIONS);
        let words = fixed.chain(arguments.iter().copied()).map(Into::into).collect();
        self.pool.start_daemon(CommandLine { words, env, cwd: std::env::current_dir()? }).await
    }
}
