//! A program of the user's that outlives tasks, such as an MCP server. It has no sandbox and no
//! limits, but it has a runner, so that all of it ends with the dispatcher, however that ends.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use subagent_runner::protocol::{Command, Exit, Launch, Limits, Report, Stop};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::watch;

use super::Pool;
use crate::core::output::StderrScanner;
use crate::resources::plan::{c_string, on_path};
use tokio_util::sync::CancellationToken;

/// How long it gets to exit by itself once its stdin has closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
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
            sandbox: None,
            warmth: None,
        })
    }
}

impl Pool {
    /// Returns the daemon, its stdout and its stdin.
    pub async fn start_daemon(&self, what: &CommandLine) -> Result<(Daemon, Receiver, Sender)> {
        let (launch, mut slot) = (what.launch()?, self.start_slot()?);
        let (stdin, stdout, stderr) = (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
        slot.launch(launch, [stdin.0.as_fd(), stdout.1.as_fd(), stderr.1.as_fd()]).await?;
        let mut complaints = Receiver::from_owned_fd(stderr.0.into())?;
        let (dismissed, (died, death)) = (self.closing.child_token(), watch::channel(None));
        let daemon = Daemon { dismissed: dismissed.clone(), death };

        let discard = self.discarder();
        self.daemons.spawn(async move {
            let (mut scanner, mut chunk) = (StderrScanner::default(), vec![0; 16 << 10]);
            let reading = async {
                while let Ok(length @ 1..) = complaints.read(&mut chunk).await {
                    scanner.feed(&chunk[..length]);
                }
            };
            let supervising = async {
                let overdue = async {
                    dismissed.cancelled().await;
                    tokio::time::sleep(GRACE).await;
                };
                let mut overdue = std::pin::pin!(futures_util::FutureExt::fuse(overdue));
                let end = loop {
                    tokio::select! {
                        () = &mut overdue => slot.tell(&Command::Stop(Stop::Cancelled)),
                        report = slot.report() => match report {
                            Ok(Report::Exited) => slot.tell(&Command::Release),
                            Ok(Report::Ended(ending)) => break (ending.exit, None),
                            Ok(Report::NotStarted(why)) => break (None, Some(why)),
                            Err(_) => break (None, None),
                        },
                    }
                };
                let _ = discard(slot).await;
                end
            };
            let ((), (exit, why)) = tokio::join!(reading, supervising);
            died.send_replace(Some(Death { exit, cause: why.or(scanner.finish(true).cause) }));
        });
        Ok((
            daemon,
            Receiver::from_owned_fd(stdout.0.into())?,
            Sender::from_owned_fd(stdin.1.into())?,
        ))
    }
}

impl Daemon {
    /// Waits until nothing of it is left. Close its stdin first, or it gets SIGTERM.
    pub async fn end(&self) -> Death {
        self.dismissed.cancel();
        let mut death = self.death.clone();
        death
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|death| death.clone())
            .unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.dismissed.cancel();
    }
}
