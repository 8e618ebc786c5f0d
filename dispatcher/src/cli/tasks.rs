//! `dispatcher run`, `agent` and `batch`: a run is a batch of one.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use futures_util::stream::{self, BoxStream, StreamExt};
use subagent_dispatcher::remote::Hosts;
use subagent_dispatcher::report::{Format, Report};
use subagent_dispatcher::shard::{Heading, Shard};
use subagent_dispatcher::source::{BatchTask, Defaults, Item, Sources, id_of};
use subagent_dispatcher::state::{Job, Lock, Resume, State};
use subagent_dispatcher::{
    Batch, CancellationToken, Dispatcher, Health, Outcome, Site, Task, text,
};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use super::args::{self, Common};
use super::background::{self, Side};
use super::interrupt::Interrupt;
use super::progress::Progress;
use super::{conclude, print_line, runtime, state_directory, suspend};

/// How many outcomes may wait for a slow reader before no more tasks are started.
const OUTCOMES_QUEUED: usize = 16;
const NO_TASKS: &str = "there are no tasks to run";

type Tasks = BoxStream<'static, Item>;

/// What a command asks for, whichever command it was.
struct Work<'a> {
    options: &'a Common,
    defaults: Defaults,
    batch: Batch,
    tasks: Box<dyn FnOnce(CancellationToken) -> Tasks>,
    count: Option<usize>,
    reads_stdin: bool,
    /// The name, and whether to retry unknown tasks.
    resume: Option<(&'a str, bool)>,
    hosts: Option<Hosts>,
    shard: Option<Shard>,
    default_format: Format,
}

pub fn run(args: &args::Run) -> Result<u8> {
    let defaults = args.common.setup.defaults(args.machines.site())?;
    let mut one = BatchTask::from(args.task(&defaults));
    one.context.inherit_stdin = args.stdin;
    execute_one(one, defaults, &args.common, args.machines.hosts()?)
}

pub fn agent(args: &args::Agent) -> Result<u8> {
    let defaults = args.common.setup.defaults(Site::Here)?;
    let goal =
        if args.goal == "-" { text::read_all(text::Stdin, "stdin")? } else { args.goal.clone() };
    let task = defaults.apply(Task { id: args.id.clone(), goal: Some(goal), ..Task::default() });
    execute_one(task.into(), defaults, &args.common, None)
}

fn execute_one(
    one: BatchTask,
    defaults: Defaults,
    options: &Common,
    hosts: Option<Hosts>,
) -> Result<u8> {
    execute(Work {
        defaults,
        options,
        batch: Batch { jobs: Some(NonZeroUsize::MIN), ..Batch::default() },
        reads_stdin: one.context.inherit_stdin,
        tasks: Box::new(|_| stream::iter([Ok(one)]).boxed()),
        count: Some(1),
        resume: None,
        hosts,
        shard: None,
        default_format: Format::Jsonl,
    })
}

pub fn batch(args: &args::Batch) -> Result<u8> {
    let defaults = args.common.setup.defaults(args.machines.site())?.with_args(args.args.clone());
    let mut sources = Sources::open(&args.sources, defaults.clone())?;
    if let Some(file) = &args.each {
        sources.each(file)?;
    }
    sources.only(&args.only);
    let args::Batch { jobs, unordered, fail_fast, deadline, .. } = *args;
    execute(Work {
        defaults,
        options: &args.common,
        batch: Batch {
            jobs,
            unordered,
            fail_fast,
            deadline: deadline.map(|span| span.0),
            ..Batch::default()
        },
        count: sources.count(),
        reads_stdin: sources.reads_stdin(),
        tasks: Box::new(|cancel| sources.into_stream(cancel)),
        resume: args.resume.as_deref().map(|name| (name, args.retry_unknown)),
        hosts: args.machines.hosts()?,
        shard: args.shard,
        default_format: super::format_for_many(),
    })
}

fn execute(work: Work<'_>) -> Result<u8> {
    let options = work.options;
    let config = options.setup.config(&work.defaults)?;
    if options.dry_run {
        let tasks = (work.tasks)(CancellationToken::new());
        let dispatcher = Dispatcher::new(config)?;
        return runtime::without_workers()?.block_on(describe(&dispatcher, tasks, work.shard));
    }
    let _lock = match &options.lock {
        Some(name) => Some(Lock::take(&state_directory()?, &Shard::qualify(name, work.shard))?),
        None => None,
    };
    let mut launch = None;
    if options.background {
        config.read_secrets_ahead(&work.defaults.apply(Task::default()))?;
        match background::split(work.reads_stdin)? {
            Side::Caller(exit_code) => return Ok(exit_code),
            Side::Job(of_job) => launch = Some(of_job),
        }
    }
    suspend::hold_back()?;
    let runtime = match runtime::with_workers() {
        Ok(runtime) => runtime,
        Err(why) if launch.is_none() => return report_none_started(work, &why),
        Err(why) => return Err(why),
    };
    let dispatcher = Dispatcher::new(config)?;
    let exit_code = supervise(work, dispatcher, launch, &runtime);
    // A thread may be stuck on a dead network mount.
    runtime.shutdown_background();
    exit_code
}

/// Gives every task its outcome on a machine where nothing can be started.
fn report_none_started(work: Work<'_>, why: &anyhow::Error) -> Result<u8> {
    let output = &work.options.output;
    let mut report = Report::new(&output.view, work.default_format, &output.files)?;
    let runtime = runtime::without_workers()?;
    let items = runtime.block_on(async { all_of((work.tasks)(CancellationToken::new())).await })?;
    for item in &items {
        report.add(Outcome::not_started(&id_of(item), why), SystemTime::now());
    }
    Ok(conclude(report.finish().context(NO_TASKS)?))
}

fn supervise(
    work: Work<'_>,
    dispatcher: Dispatcher,
    launch: Option<background::Launch>,
    runtime: &Runtime,
) -> Result<u8> {
    let Work { options, mut batch, mut count, .. } = work;
    let view = &options.output.view;
    let mut report = Report::new(view, work.default_format, &options.output.files)?;
    let interrupt =
        runtime.block_on(async { suspend::listen().and(Interrupt::listen(launch.is_none())) })?;
    batch.cancel = interrupt.cancel.child_token();
    let mut tasks = (work.tasks)(batch.cancel.clone());

    if let Some(hosts) = work.hosts {
        let items = runtime.block_on(all_of(tasks))?;
        count = Some(items.len() * hosts.count());
        (tasks, batch.jobs) = hosts.spread(items, batch.jobs);
    }
    if let Some(shard) = work.shard {
        let (heading, share) = runtime.block_on(share_of(tasks, shard))?;
        report.begin_share(&heading);
        (count, tasks) = (Some(heading.tasks), stream::iter(share).boxed());
    }
    if launch.is_some() || work.resume.is_some() {
        let state = runtime.block_on(State::open(&state_directory()?))?;
        if let Some((name, retry_unknown)) = work.resume {
            batch.resume = Some(Arc::new(runtime.block_on(Resume::open(
                &state,
                name,
                work.shard,
                retry_unknown,
            ))?));
        }
        if let Some(launch) = launch {
            // Every task is on record before the caller goes on, so none can vanish with the job.
            let items = runtime.block_on(all_of(tasks))?;
            let job =
                runtime.block_on(Job::create(&state, &items, view, interrupt.cancel.clone()))?;
            print_line(&serde_json::json!({ "job": job.name() }))?;
            launch.release_caller()?;
            (batch.job, tasks) = (Some(Arc::new(job)), stream::iter(items).boxed());
        }
    }
    let is_watched = io::stdout().is_terminal()
        && !view.raw
        && view.format.unwrap_or(work.default_format) == Format::Table;
    let progress = is_watched.then(|| Progress::show(count, &mut batch, runtime));

    let job = batch.job.clone();
    let cancel = batch.cancel.clone();
    let (sender, outcomes) = mpsc::channel(OUTCOMES_QUEUED);
    let running = runtime.spawn(batch.run(dispatcher.clone(), tasks, sender));
    let report = collect(outcomes, report, &cancel);
    drop(progress);
    runtime.block_on(running)??;
    runtime.block_on(dispatcher.close());
    let ending = report.finish().unwrap_or_else(|| (Health::Unknown, Some(anyhow!(NO_TASKS))));
    let error = ending.1.as_ref().map(|error| format!("{error:#}"));
    let exit_code = match interrupt.exit_code() {
        // A reader that left once it had every line has cost nothing.
        Some(code) if code != super::CLOSED_PIPE || error.is_some() => code,
        _ => conclude(ending),
    };
    if let Some(job) = job {
        runtime.block_on(job.finish(exit_code, error))?;
    }
    Ok(exit_code)
}

async fn all_of(tasks: Tasks) -> Result<Vec<Item>> {
    Some(tasks.collect::<Vec<_>>().await).filter(|items| !items.is_empty()).context(NO_TASKS)
}

async fn share_of(tasks: Tasks, shard: Shard) -> Result<(Heading, Vec<Item>)> {
    Some(shard.take(tasks).await?).filter(|(heading, _)| heading.total > 0).context(NO_TASKS)
}

fn collect(
    mut outcomes: mpsc::Receiver<Outcome>,
    mut report: Report,
    cancel: &CancellationToken,
) -> Report {
    while let Some(outcome) = outcomes.blocking_recv() {
        report.add(outcome, SystemTime::now());
        if outcomes.is_empty() {
            report.flush();
        }
        if report.is_broken() {
            cancel.cancel();
        }
    }
    report
}

async fn describe(dispatcher: &Dispatcher, mut tasks: Tasks, shard: Option<Shard>) -> Result<u8> {
    if let Some(shard) = shard {
        tasks = stream::iter(share_of(tasks, shard).await?.1).boxed();
    }
    let mut worst = None;
    while let Some(item) = tasks.next().await {
        let item = item.map_err(|rejection| Box::new(dispatcher.reject(rejection)));
        let health = match item.and_then(|one| dispatcher.describe(one.task)) {
            Ok(plan) => print_line(&plan).map(|()| Health::Healthy)?,
            Err(outcome) => print_line(&outcome).map(|()| outcome.health())?,
        };
        worst = worst.max(Some(health));
    }
    Ok(worst.context(NO_TASKS)?.exit_code())
}
