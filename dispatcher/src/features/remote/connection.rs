//! The near side: one `ssh`, and the tasks that are out on it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use subagent_runner::protocol::Exit;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::timeout;

use super::message::{GREETING, News, Order, PULSE, SILENCE, Settings, VERSION, line};
use super::parcel::Parcel;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::core::text;
use crate::engine::dispatcher::Dispatcher;
use crate::resources::pool::{CommandLine, Daemon, Death};
use crate::resources::store::Log;
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

/// `pip` and `cargo` install where a shell that ssh starts seldom looks. The login shell may be any.
const USUAL_COMMAND: &str =
    r#"sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin" exec dispatcher remote'"#;
const LOGIN_PATIENCE: Duration = Duration::from_secs(60);
const MOST_BANNER_BYTES: u64 = 1 << 20;
const LONGEST_LINE: usize = 4 * text::MOST_INPUT_BYTES as usize;

/// Dropping it closes the far side's stdin, which ends it.
pub struct Connection {
    orders: mpsc::UnboundedSender<Order>,
    out: Arc<Mutex<Out>>,
}

#[derive(Default)]
struct Out {
    tasks: HashMap<u64, oneshot::Sender<(Outcome, Option<Log>)>>,
    last_number: u64,
    scripts: HashMap<PathBuf, usize>,
    is_lost: bool,
}

impl Out {
    /// Something that the login shell started may print too, even into the middle of a line.
    fn hear(&mut self, line: &[u8]) {
        match serde_json::from_slice(line) {
            Ok(News::Ended(number, outcome, log)) => {
                self.tasks.remove(&number).map(|task| task.send((*outcome, log)).is_ok());
            }
            Ok(News::Pulse(last, running)) => {
                self.tasks.retain(|number, _| *number > last || running.contains(number))
            }
            Err(_) => {}
        }
    }
}

impl Connection {
    pub async fn open(
        dispatcher: &Dispatcher,
        host: &str,
        binary: Option<&str>,
        place: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let command = match binary {
            Some(binary) => {
                // The command starts in the home directory.
                let path =
                    binary.strip_prefix("~/").map_or(binary.into(), |rest| format!("./{rest}"));
                format!("{} remote", shlex::try_quote(&path)?)
            }
            None => USUAL_COMMAND.to_owned(),
        };
        // A master that this ssh started would end with it, and take the user's other sessions along.
        let words =
            ["ssh", "-T", "-o", "ControlMaster=no", "--", host, &command].map(Into::into).into();
        let ssh = CommandLine { words, env: Default::default(), cwd: std::env::current_dir()? };
        let (daemon, stdout, stdin) = dispatcher.pool().start_daemon(&ssh).await?;
        let mut stdout = BufReader::new(stdout);
        let Some(version) = timeout(LOGIN_PATIENCE, greeting(&mut stdout))
            .await
            .context("the host did not answer")?
        else {
            drop(stdin);
            return Err(explain(daemon.end().await));
        };
        ensure!(version == VERSION, "the host has dispatcher {version}; {}", how_to_install());

        let (orders, queued) = mpsc::unbounded_channel();
        orders.send(Order::Begin(Settings::of(dispatcher.config()))).ok();
        let out = Arc::default();
        tokio::spawn(carry(queued, stdin, stdout, Arc::clone(&out), (daemon, place)));
        Ok(Self { orders, out })
    }

    /// An error means that the task has not started.
    pub async fn run(
        &self,
        dispatcher: &Dispatcher,
        task: Task,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        let (id, (sender, mut ended)) = (task.name(), oneshot::channel());
        let number = {
            let mut out = lock(&self.out);
            ensure!(!out.is_lost, "the connection was lost before it started");
            let (parcel, number) = (Parcel::pack(task, &mut out.scripts)?, out.last_number + 1);
            out.last_number = number;
            out.tasks.insert(number, sender);
            self.orders.send(Order::Run(number, Box::new(parcel))).ok();
            number
        };
        let ending = match cancel.run_until_cancelled(&mut ended).await {
            Some(ending) => ending,
            None => {
                self.orders.send(Order::Cancel(number)).ok();
                ended.await
            }
        };
        let Ok((outcome, log)) = ending else {
            return Ok(Outcome::because(
                &id,
                Status::Unknown,
                "the connection was lost while it ran",
            ));
        };
        let log = match log {
            Some(log) => dispatcher.keep(&id, &log).await,
            None => None,
        };
        Ok(Outcome { id, log, ..outcome })
    }
}

/// The far side's version. `None` if the output ends without it.
async fn greeting(stdout: &mut BufReader<Receiver>) -> Option<String> {
    let mut lines = stdout.take(MOST_BANNER_BYTES).split(b'\n');
    loop {
        if let Some(version) = lines.next_segment().await.ok()??.strip_prefix(GREETING.as_bytes()) {
            return Some(text::one_line(&String::from_utf8_lossy(version), 20));
        }
    }
}

fn how_to_install() -> String {
    format!(
        "install {VERSION} there, by copying this binary to ~/.local/bin, or give --remote-binary PATH"
    )
}

fn explain(Death { exit, cause }: Death) -> anyhow::Error {
    const SSH_FAILED: i32 = 255;
    match (exit, cause) {
        (Some(Exit::Code(126 | 127)), _) => {
            anyhow!("the host has no dispatcher; {}", how_to_install())
        }
        (Some(Exit::Code(SSH_FAILED)) | None, Some(cause)) => anyhow!(cause),
        (Some(Exit::Code(code @ ..SSH_FAILED)), cause) => {
            anyhow!(
                "the host's dispatcher did not start; {} ({})",
                how_to_install(),
                cause.unwrap_or(format!("exit {code}"))
            )
        }
        _ => anyhow!("ssh {}", crate::core::verdict::describe(exit)),
    }
}

/// Carries orders and news until either side has gone.
async fn carry(
    mut orders: mpsc::UnboundedReceiver<Order>,
    mut stdin: Sender,
    mut stdout: BufReader<Receiver>,
    out: Arc<Mutex<Out>>,
    (daemon, _place): (Daemon, OwnedSemaphorePermit),
) {
    let sending = async move {
        while let Some(order) = timeout(PULSE, orders.recv()).await.unwrap_or(Some(Order::Pulse)) {
            if stdin.write_all(line(&order).as_bytes()).await.is_err() {
                // What the far side has already said is still read.
                return std::future::pending().await;
            }
        }
    };
    let receiving = async {
        let mut line = Vec::new();
        while let Ok(Ok(bytes @ [_, ..])) = timeout(SILENCE, stdout.fill_buf()).await
            && line.len() < LONGEST_LINE
        {
            let length = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
            line.extend_from_slice(&bytes[..length]);
            stdout.consume(length);
            if line.ends_with(b"\n") {
                lock(&out).hear(&std::mem::take(&mut line));
            }
        }
    };
    tokio::select! {
        () = sending => {}
        () = receiving => {}
    }
    *lock(&out) = Out { is_lost: true, ..Out::default() };
    daemon.end().await;
}
