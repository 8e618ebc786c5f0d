//! The far side: `dispatcher remote`.

use std::collections::HashMap;
use std::io;

use anyhow::{Context, Result, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until};

use super::message::{GREETING, News, Order, PULSE, SILENCE, VERSION};
use crate::{CancellationToken, Config, Dispatcher, Json, Outcome, Status, Task};

/// What to print first. It begins a line of its own, whatever a login shell has printed.
pub fn greeting() -> String {
    format!("\n{GREETING}{VERSION}\n")
}

/// Runs the tasks that arrive on `lines`, until those end or fall silent. Then it stops them all.
pub async fn serve(
    config: Config,
    mut lines: mpsc::Receiver<(usize, io::Result<String>)>,
    outgoing: mpsc::UnboundedSender<Json>,
    cancel: CancellationToken,
) -> Result<()> {
    let parse =
        |(_, line): (usize, io::Result<String>)| anyhow::Ok(serde_json::from_str::<Order>(&line?)?);
    let first = cancel.run_until_cancelled(tokio::time::timeout(SILENCE, lines.recv())).await;
    let first =
        first.and_then(Result::ok).flatten().context("this command is for `--host` to run")?;
    let Order::Settings { error_chars, stats, keep_logs, max_depth, keep_warm } = parse(first)?
    else {
        bail!("no settings")
    };
    // If it cannot start, each task says why.
    let dispatcher =
        Dispatcher::new(Config { error_chars, stats, keep_logs, max_depth, keep_warm, ..config });

    let (mut running, mut cancels) = (JoinSet::new(), HashMap::new());
    let (mut pulse, mut heard) = (interval(PULSE), Instant::now());
    let tell = |news: News| drop(outgoing.send(Json::of(&news)));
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
            line = lines.recv() => {
                heard = Instant::now();
                match line.map(parse) {
                    Some(Ok(Order::Run(number, parcel))) => {
                        let (id, alone) = (parcel.id(), cancels.entry(number).or_insert(cancel.child_token()));
                        let ready = dispatcher.as_ref().map_err(|why| anyhow::anyhow!("{why:#}"));
                        match ready.and_then(|ready| Ok((ready.clone(), parcel.unpack(&ready.library().join("scripts"))?))) {
                            Ok((dispatcher, task)) => drop(running.spawn(run(dispatcher, number, task, alone.clone()))),
                            Err(why) => tell(News::Ended(number, Outcome::because(&id, Status::NotStarted, why).into(), None)),
                        }
                    }
                    Some(Ok(Order::Cancel(number))) => cancels.get(&number).into_iter().for_each(CancellationToken::cancel),
                    Some(Ok(_)) => {}
                    None | Some(Err(_)) => cancel.cancel(),
                }
            }
            () = sleep_until(heard + SILENCE) => cancel.cancel(),
            _ = pulse.tick() => tell(News::Pulse),
        }
    }
    running.join_all().await.into_iter().for_each(tell);
    Ok(())
}

async fn run(dispatcher: Dispatcher, number: u64, task: Task, cancel: CancellationToken) -> News {
    let (outcome, log) = dispatcher.run_for_log(task, &cancel).await;
    News::Ended(number, Box::new(outcome), log)
}
