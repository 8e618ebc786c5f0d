//! `dispatcher run` and `dispatcher batch`: a run is a batch of one.

use std::io::{self, Write};

use anyhow::{Context, Result};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use subagent_dispatcher::source::{Item, Sources};
use subagent_dispatcher::{Batch, CancellationToken, Dispatcher, Health, Outcome};
use tokio::sync::mpsc;

use super::args::{self, Common};
use super::interrupt::Interrupt;

/// How many outcomes may wait for a slow reader before no more tasks are started.
const OUTCOMES_QUEUED: usize = 16;

type Tasks = BoxStream<'static, Item>;

pub fn run(run: &args::Run) -> Result<u8> {
    let batch = Batch {
        jobs: std::num::NonZeroUsize::MIN,
        ordered: false,
        cancel: CancellationToken::new(),
    };
    execute(&run.common, batch, |_| stream::iter([Ok(run.task())]).boxed())
}

pub fn batch(args: args::Batch) -> Result<u8> {
    let sources = Sources::open(&args.sources, args.common.task.clone())?;
    let defaults = Batch::default();
    let batch =
        Batch { jobs: args.jobs.unwrap_or(defaults.jobs), ordered: !args.unordered, ..defaults };
    execute(&args.common, batch, |cancel| sources.into_stream(cancel))
}

fn execute(
    options: &Common,
    batch: Batch,
    tasks: impl FnOnce(CancellationToken) -> Tasks,
) -> Result<u8> {
    let runtime = super::runtime()?;
    let interrupt = runtime.block_on(async { Interrupt::listen() })?;
    let mut config = super::config();
    (config.error_chars, config.stats) = (options.error_chars, options.stats);
    let dispatcher = Dispatcher::new(config)?;
    let tasks = tasks(interrupt.cancel.clone());

    let worst = if options.dry_run {
        runtime.block_on(describe(&dispatcher, tasks))
    } else {
        let (sender, outcomes) = mpsc::channel(OUTCOMES_QUEUED);
        let batch = Batch { cancel: interrupt.cancel.clone(), ..batch };
        let running = runtime.spawn(batch.run(dispatcher.clone(), tasks, sender));
        let worst = print_all(outcomes, options.raw).inspect_err(|_| interrupt.cancel.cancel());
        runtime.block_on(running)??;
        worst
    };
    drop(dispatcher);
    // A thread may be stuck on a dead network mount.
    runtime.shutdown_background();
    match interrupt.exit_code() {
        Some(code) if code != super::CLOSED_PIPE || worst.is_err() => Ok(code),
        _ => Ok(worst?.context("there are no tasks to run")?.exit_code()),
    }
}

/// Returns the worst health among the outcomes.
fn print_all(mut outcomes: mpsc::Receiver<Outcome>, raw: bool) -> Result<Option<Health>> {
    let mut worst = None;
    while let Some(outcome) = outcomes.blocking_recv() {
        worst = worst.max(Some(outcome.health()));
        match (&outcome.result, raw) {
            (_, false) => print_line(&outcome)?,
            (Some(result), true) => print_line(result)?,
            (None, true) => {
                let hint = outcome.hint.map(|hint| format!(" (hint: {hint})")).unwrap_or_default();
                let error = outcome.error.unwrap_or_default();
                super::complain(&format!("{}: {}: {error}{hint}", outcome.id, outcome.status));
            }
        }
    }
    Ok(worst)
}

async fn describe(dispatcher: &Dispatcher, mut tasks: Tasks) -> Result<Option<Health>> {
    let mut worst = None;
    while let Some(item) = tasks.next().await {
        let described = item.and_then(|task| dispatcher.describe(task));
        worst =
            worst.max(Some(described.as_ref().map_or_else(|o| o.health(), |_| Health::Healthy)));
        described.map_or_else(|outcome| print_line(&outcome), |plan| print_line(&plan))?;
    }
    Ok(worst)
}

/// One write for each line, so that several dispatchers can share a pipe or a file.
fn print_line(value: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    io::stdout().write_all(&line).context("cannot write to stdout")
}
