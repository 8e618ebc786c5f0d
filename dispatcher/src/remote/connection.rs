//! The near side: one `ssh`, and the tasks that are out on it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use subagent_runner::protocol::Exit;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::message::{GREETING, News, Order, PULSE, SILENCE, VERSION};
use super::parcel::Parcel;
use crate::pool::{Daemon, Death, Invocation};
use crate::state::Log;
use crate::{CancellationToken, Config, Dispatcher, Json, Outcome, Status, Task, lock, text};

/// `pip` and `cargo` install where a shell that ssh starts seldom looks. The login shell may be any.
const USUAL_COMMAND: &str =
    r#"sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin" exec dispatcher remote'"#;
const LOGIN_PATIENCE: Duration = Duration::from_secs(60);
const MOST_BANNER_BYTES: u64 = 1 << 20;
const LONGEST_LINE: usize = 4 * text::MOST_INPUT_BYTES as usize;

type Lines = FramedRead<tokio::io::BufReader<Receiver>, LinesCodec>;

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

impl Connection {
    pub async fn open(
        dispatcher: &Dispatcher,
        host: &str,
        binary: Option<&str>,
        place: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let command = match binary {
            Some(binary) => format!("{} remote", shlex::try_quote(binary)?),
            None => USUAL_COMMAND.to_owned(),
        };
        // A master that this ssh started would end with it, and take the user's other sessions along.
        let words =
            ["ssh", "-T", "-o", "ControlMaster=no", "--", host, &command].map(Into::into).into();
        let ssh = Invocation { words, env: Default::default(), cwd: std::env::current_dir()? };
        let (daemon, stdout, stdin) = dispatcher.pool().start_daemon(&ssh).await?;
        let mut stdout = tokio::io::BufReader::new(stdout);
        let Some(version) = timeout(LOGIN_PATIENCE, greeting(&mut stdout))
            .await
            .context("the host did not answer")?
        else {
            drop(stdin);
            return Err(explain(daemon.end().await));
        };
        ensure!(version == VERSION, "the host has dispatcher {version}; {}", how_to_install());

        let (orders, queued) = mpsc::unbounded_channel();
        let Config { error_chars, stats, keep_logs, max_depth, keep_warm, .. } =
            *dispatcher.config();
        orders.send(Order::Settings { error_chars, stats, keep_logs, max_depth, keep_warm }).ok();
        let (out, lines) = (
            Arc::default(),
            FramedRead::new(stdout, LinesCodec::new_with_max_length(LONGEST_LINE)),
        );
        tokio::spawn(carry(queued, stdin, lines, Arc::clone(&out), (daemon, place)));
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
async fn greeting(stdout: &mut tokio::io::BufReader<Receiver>) -> Option<String> {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt};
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
        _ => anyhow!("ssh {}", crate::verdict::describe(exit)),
    }
}

/// Carries orders and news until either side has gone.
async fn carry(
    mut orders: mpsc::UnboundedReceiver<Order>,
    mut stdin: Sender,
    mut lines: Lines,
    out: Arc<Mutex<Out>>,
    (daemon, _place): (Daemon, OwnedSemaphorePermit),
) {
    let sending = async move {
        while let Some(order) = timeout(PULSE, orders.recv()).await.unwrap_or(Some(Order::Pulse)) {
            if stdin.write_all(format!("{}\n", Json::of(&order).as_str()).as_bytes()).await.is_err()
            {
                // What the far side has already said is still read.
                return std::future::pending().await;
            }
        }
    };
    let receiving = async {
        let mut heard = Instant::now();
        while let Ok(Some(Ok(line))) = tokio::time::timeout_at(heard + SILENCE, lines.next()).await
        {
            // Something that the login shell started may print too.
            let Ok(news) = serde_json::from_str(&line) else { continue };
            heard = Instant::now();
            if let News::Ended(number, outcome, log) = news {
                lock(&out).tasks.remove(&number).map(|task| task.send((*outcome, log)).is_ok());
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
