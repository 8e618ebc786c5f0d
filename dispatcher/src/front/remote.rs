//! The far side of a connection to a host: `dispatcher remote`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, bail};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout};
use tokio_util::sync::CancellationToken;

use crate::core::finish::{Failure, Finished, OutputOptions};
use crate::core::task::ResolvedTask;
use crate::engine::config::Config;
use crate::engine::dispatcher::Dispatcher;
use crate::features::context::{Logs, RunContext};
use crate::features::remote::message::{
    FromHost, GREETING, PULSE_INTERVAL, SILENCE_TIMEOUT, Settings, ToHost, VERSION, line,
};
use crate::features::remote::packed::PackedTask;
use crate::resources::pool::Scratch;
use crate::resources::{blocking, stdin};

/// Stdin, which notes each time that bytes have come. A long line can take longer than the silence
/// that ends a connection.
struct Input {
    has_heard: Arc<AtomicBool>,
}

impl io::Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        stdin::Stdin.read(into).inspect(|_| self.has_heard.store(true, Ordering::Relaxed))
    }
}

/// Runs the tasks that arrive on stdin, until that ends or falls silent. Then it stops them all.
/// `outgoing` gets the text for stdout.
pub async fn serve(
    config: Config,
    outgoing: mpsc::UnboundedSender<String>,
    cancel: CancellationToken,
) -> Result<()> {
    outgoing.send(format!("\n{GREETING}{VERSION}\n"))?;
    let has_heard = Arc::new(AtomicBool::new(false));
    let mut lines = stdin::lines_as_they_come(Input { has_heard: Arc::clone(&has_heard) });
    let first = cancel.run_until_cancelled(timeout(SILENCE_TIMEOUT, lines.recv())).await;
    let Some(ToHost::Begin(settings)) = first.and_then(Result::ok).flatten().and_then(parse) else {
        bail!("this command is for `--host` to run");
    };
    let config = with_settings(config, settings);
    let mut host = Host {
        dispatcher: blocking::run(|| Dispatcher::new(config)).await,
        output: settings.output,
        cancel: cancel.clone(),
        running: JoinSet::new(),
        task_tokens: HashMap::new(),
        scratch: None,
        last_sent: 0,
    };

    let send = |message: FromHost| drop(outgoing.send(line(&message)));
    let mut pulse = interval(PULSE_INTERVAL);
    let mut last_heard = Instant::now();
    while !cancel.is_cancelled() {
        tokio::select! {
            biased;
            () = cancel.cancelled() => {}
            Some(Ok((number, message))) = host.running.join_next() => {
                host.task_tokens.remove(&number);
                send(message);
            }
            line = lines.recv() => match line.map(parse) {
                Some(Some(message)) => host.receive(message).await,
                Some(None) => {}
                None => cancel.cancel(),
            },
            _ = pulse.tick() => {
                if has_heard.swap(false, Ordering::Relaxed) {
                    last_heard = Instant::now();
                } else if last_heard.elapsed() >= SILENCE_TIMEOUT {
                    cancel.cancel();
                }
                let running = host.task_tokens.keys().copied().collect();
                send(FromHost::Pulse { last_sent: host.last_sent, running });
            }
        }
    }
    for (_, message) in host.running.join_all().await {
        send(message);
    }
    Ok(())
}

/// `None` for a line that is no message.
fn parse((_, line): (usize, io::Result<String>)) -> Option<ToHost> {
    serde_json::from_str(&line.ok()?).ok()
}

fn with_settings(config: Config, settings: Settings) -> Config {
    let Settings { output, max_depth, keep_warm } = settings;
    let OutputOptions { error_chars, stats, keep_logs } = output;
    Config { error_chars, stats, keep_logs, max_depth, keep_warm, ..config }
}

struct Host {
    /// If it could not start, each task's outcome says why.
    dispatcher: Result<Dispatcher>,
    output: OutputOptions,
    cancel: CancellationToken,
    running: JoinSet<(u64, FromHost)>,
    /// By number, the token that stops each running task.
    task_tokens: HashMap<u64, CancellationToken>,
    /// Where the scripts that were sent are kept, even if the dispatcher moves to another.
    scratch: Option<Arc<Scratch>>,
    /// The number of the last task that the near side is known to have sent.
    last_sent: u64,
}

impl Host {
    async fn receive(&mut self, message: ToHost) {
        match message {
            ToHost::Run(number, packed) => {
                self.last_sent = number;
                // It is unpacked before the next message, which may rely on the script that it brings.
                let unpacked = self.unpack(packed).await;
                let cancel = self.cancel.child_token();
                self.task_tokens.insert(number, cancel.clone());
                let running = run(unpacked, cancel, self.output);
                self.running.spawn(async move { (number, ended(number, running.await).await) });
            }
            ToHost::Cancel(number) => {
                if let Some(token) = self.task_tokens.get(&number) {
                    token.cancel();
                }
            }
            ToHost::Pulse { last_sent } => self.last_sent = last_sent,
            ToHost::Begin(_) => {}
        }
    }

    async fn unpack(&mut self, packed: Box<RawValue>) -> Result<(Dispatcher, ResolvedTask)> {
        let dispatcher = self.dispatcher.as_ref().map_err(|why| anyhow!("{why:#}"))?;
        let scripts =
            self.scratch.get_or_insert_with(|| dispatcher.scratch()).path().join("scripts");
        let task = blocking::run(move || PackedTask::unpack(&packed, &scripts)).await?;
        Ok((dispatcher.clone(), task))
    }
}

async fn run(
    unpacked: Result<(Dispatcher, ResolvedTask)>,
    cancel: CancellationToken,
    output: OutputOptions,
) -> Finished {
    match unpacked {
        Ok((dispatcher, task)) => {
            let context = RunContext { cancel, logs: Logs::Returned, ..RunContext::default() };
            dispatcher.run_resolved(task, context).await
        }
        // The near side knows the task's id.
        Err(why) => {
            Finished { outcome: Failure::not_started(why).into_outcome("", output), log: None }
        }
    }
}

async fn ended(number: u64, Finished { outcome, log }: Finished) -> FromHost {
    let log = blocking::run_if(log.is_some(), move || log.map(|log| log.load())).await;
    FromHost::Ended(number, Box::new(outcome), log)
}
