//! The far side: `dispatcher remote`.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use super::message::{GREETING, News, Order, PULSE, SILENCE, VERSION, line};
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::core::text;
use crate::engine::config::Config;
use crate::engine::dispatcher::Dispatcher;
use tokio_util::sync::CancellationToken;

/// Stdin, which notes that bytes have come: a long line can take a while.
struct Input(Arc<AtomicBool>);

impl io::Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        text::Stdin.read(into).inspect(|_| self.0.store(true, Ordering::Relaxed))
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
    let mut lines = text::lines_as_they_come(Input(Arc::clone(&has_heard)));
    let parse =
        |(_, line): (usize, io::Result<String>)| anyhow::Ok(serde_json::from_str::<Order>(&line?)?);
    let first = cancel.run_until_cancelled(tokio::time::timeout(SILENCE, lines.recv())).await;
    let Some(Ok(Order::Begin(settings))) = first.and_then(Result::ok).flatten().map(parse) else {
        bail!("this command is for `--host` to run");
    };
    // If it cannot start, each task says why.
    let dispatcher = Dispatcher::new(settings.over(config));

    let (mut running, mut cancels, mut last) = (JoinSet::new(), HashMap::new(), 0);
    let (mut pulse, mut heard) = (interval(PULSE), Instant::now());
    let tell = |news: News| drop(outgoing.send(line(&news)));
    while !cancel.is_cancelled() {
        tokio::select! {
            biased;
            () = cancel.cancelled() => {}
            Some(Ok(news)) = running.join_next() => {
                if let News::Ended(number, ..) = &news {
                    cancels.remove(number);
                }
                tell(news);
            }
            order = lines.recv() => match order.map(parse) {
                Some(Ok(Order::Run(number, parcel))) => {
                    let (alone, id) = (cancel.child_token(), parcel.id());
                    let ready = dispatcher.as_ref().map_err(|why| anyhow!("{why:#}")).cloned();
                    // Here, since a later task may use the script that this one brings.
                    let task = ready.and_then(|to| Ok((parcel.unpack(&to.pool().scratch().join("scripts"))?, to)));
                    cancels.insert(number, alone.clone());
                    running.spawn(run(number, id, task, alone));
                    last = number;
                }
                Some(Ok(Order::Cancel(number))) => _ = cancels.get(&number).map(CancellationToken::cancel),
                Some(Ok(_)) => {}
                None | Some(Err(_)) => cancel.cancel(),
            },
            _ = pulse.tick() => {
                if has_heard.swap(false, Ordering::Relaxed) {
                    heard = Instant::now();
                } else if heard.elapsed() >= SILENCE {
                    cancel.cancel();
                }
                tell(News::Pulse(last, cancels.keys().copied().collect()));
            }
        }
    }
    running.join_all().await.into_iter().for_each(tell);
    Ok(())
}

async fn run(
    number: u64,
    id: String,
    task: Result<(Task, Dispatcher)>,
    cancel: CancellationToken,
) -> News {
    let (outcome, log) = match task {
        Ok((task, dispatcher)) => dispatcher.run_for_log(task, &cancel).await,
        Err(why) => (Outcome::because(&id, Status::NotStarted, why), None),
    };
    News::Ended(number, Box::new(outcome), log)
}
