//! A program of the user's that outlives tasks, such as an MCP server. It has no sandbox and no
//! limits, but it has a runner, so that all of it ends with the dispatcher, however that ends.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use subagent_runner::protocol::{Command, Exit, Launch, Limits, Report, Stop};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Lease, Pool};
use crate::core::output::StderrScanner;
use crate::resources::blocking;
use crate::resources::plan::{c_string, on_path};

/// How long it gets to exit by itself once its stdin has closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct CommandLine {
    /// The program, by name or path, and then its arguments.
    pub words: Vec<OsString>,
    /// Added to the dispatcher's own environment.
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
}

/// How a daemon ended.
#[derive(Clone, Debug, Default)]
pub struct Death {
    pub exit: Option<Exit>,
    /// The telling line of its stderr.
    pub cause: Option<String>,
    /// The program could not be executed, and `cause` is the runner's reason.
    pub never_started: bool,
}

/// Dropping it ends the program.
pub struct Daemon {
    dismissed: CancellationToken,
    death: watch::Receiver<Option<Death>>,
}

impl CommandLine {
    pub fn program(&self) -> Result<PathBuf> {
        let path = self.env.get(OsStr::new("PATH")).cloned().or_else(|| std::env::var_os("PATH"));
        on_path(self.words[0].as_ref(), &path.unwrap_or_default(), &self.cwd)
            .with_context(|| format!("{} was not found", self.words[0].display()))
    }

    fn launch(&self) -> Result<Launch> {
        let env: BTreeMap<_, _> = std::env::vars_os().chain(self.env.clone()).collect();
        let entries = env.into_iter().map(|(name, value)| [name, value].join(&OsString::from("=")));
        Ok(Launch {
            program: c_string(self.program()?)?,
            args: self.words.iter().map(c_string).collect::<Result<_>>()?,
            env: entries.map(c_string).collect::<Result<_>>()?,
            cwd: c_string(&self.cwd)?,
            limits: Limits::none(GRACE),
            writable: Vec::new(),
            has_replies_fd: false,
            sandbox: None,
            warmth: None,
        })
    }
}

impl Pool {
    /// Returns the daemon, its stdout and its stdin.
    pub async fn start_daemon(
        self: &Arc<Self>,
        command: CommandLine,
    ) -> Result<(Daemon, Receiver, Sender)> {
        let pool = Arc::clone(self);
        let preparing = blocking::run(move || {
            anyhow::Ok((command.launch()?, pool.start_slot(pool.scratch.checked()?)?))
        });
        let (launch, mut slot) = preparing.await?;
        let (its_stdin, stdin) = io::pipe()?;
        let (stdout, its_stdout) = io::pipe()?;
        let (stderr, its_stderr) = io::pipe()?;
        slot.launch(launch, &[its_stdin.as_fd(), its_stdout.as_fd(), its_stderr.as_fd()]).await?;

        let stderr = Receiver::from_owned_fd(stderr.into())?;
        let dismissed = self.closing.child_token();
        let (died, death) = watch::channel(None);
        let daemon = Daemon { dismissed: dismissed.clone(), death };
        self.daemons.spawn(async move {
            let gone = CancellationToken::new();
            let supervising = supervise(slot, dismissed).inspect(|_| gone.cancel());
            let (said, death) = tokio::join!(telling_line(stderr, &gone), supervising);
            died.send_replace(Some(Death { cause: death.cause.or(said), ..death }));
        });
        Ok((daemon, Receiver::from_owned_fd(stdout.into())?, Sender::from_owned_fd(stdin.into())?))
    }
}

/// Reads stderr to its end, or until shortly after the program has `gone`. The end may never come,
/// because ssh hands its stderr to the user's master connection, which outlives it.
async fn telling_line(mut stderr: Receiver, gone: &CancellationToken) -> Option<String> {
    let mut scanner = StderrScanner::default();
    let mut chunk = vec![0; 16 << 10];
    let reading = async {
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            scanner.feed(&chunk[..length]);
        }
    };
    tokio::select! {
        () = reading => {}
        () = gone.cancelled().then(|()| tokio::time::sleep(GRACE)) => {}
    }
    scanner.finish(true).cause
}

/// Returns when the program and its runner have gone.
async fn supervise(mut slot: Lease, dismissed: CancellationToken) -> Death {
    let overdue = async {
        dismissed.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    let mut overdue = pin!(overdue.fuse());
    let death = loop {
        tokio::select! {
            () = &mut overdue => slot.tell(&Command::Stop(Stop::Cancelled)),
            report = slot.report() => match report {
                Ok(Report::Exited) => slot.tell(&Command::Release),
                Ok(Report::Ended(ending)) => break Death { exit: ending.exit, ..Death::default() },
                Ok(Report::NotStarted(why)) => break Death { exit: None, cause: Some(why), never_started: true },
                Err(_) => break Death::default(),
            },
        }
    };
    slot.kill().await;
    death
}

impl Daemon {
    /// Waits until nothing of it is left. Close its stdin first, or it gets SIGTERM.
    pub async fn end(&self) -> Death {
        self.dismissed.cancel();
        let mut death = self.death.clone();
        let death = death.wait_for(Option::is_some).await;
        death.ok().and_then(|death| death.clone()).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.dismissed.cancel();
    }
}
