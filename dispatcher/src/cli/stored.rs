//! The commands that read what earlier ones left: `report`, `jobs`, `wait`, `stop` and `logs`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use subagent_dispatcher::report::{Line, Report, View, read_lines};
use subagent_dispatcher::shard::SeenShares;
use subagent_dispatcher::state::State;

use super::args::{Output, Part};
use super::{conclude, format_for_many, print_line};

pub fn report(mut files: Vec<PathBuf>, output: &Output) -> Result<u8> {
    if files.is_empty() {
        files.push("-".into());
    }
    // A missing file is found before half a report has been printed.
    for file in files.iter().filter(|file| file.as_os_str() != "-") {
        file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
    }
    let mut report = Report::new(&output.view, format_for_many(), &output.files)?;
    let mut shares = SeenShares::default();
    for file in &files {
        for line in read_lines(file)? {
            match line {
                Line::Heading(heading) => shares.open(heading),
                Line::Outcome(mut outcome, at) => {
                    shares.count(&mut outcome);
                    report.add(*outcome, at);
                }
            }
            // Whoever writes to a pipe may be slow, and a file has no such pauses.
            if file.as_os_str() == "-" && rustix::io::ioctl_fionread(io::stdin()) == Ok(0) {
                report.flush();
            }
            if report.is_broken() && output.files.is_empty() {
                break;
            }
        }
    }
    for absence in shares.absences() {
        report.add(absence, SystemTime::now());
    }
    Ok(conclude(report.finish().context("there are no outcomes to report")?))
}

async fn read_state() -> Result<State> {
    State::open_to_read(&super::state_directory()?).await
}

pub async fn jobs() -> Result<u8> {
    read_state().await?.jobs(None).await?.iter().try_for_each(print_line).map(|()| 0)
}

pub async fn stop(job: &str, task: Option<&str>) -> Result<u8> {
    let state = read_state().await?;
    state.stop(job, task).await?;
    state.jobs(Some(job)).await?.iter().try_for_each(print_line).map(|()| 0)
}

pub async fn forget(names: &[String]) -> Result<u8> {
    let state = read_state().await?;
    for name in names {
        state.forget_batch(name).await?;
    }
    Ok(0)
}

pub async fn wait(job: &str, output: &Output) -> Result<u8> {
    let state = read_state().await?;
    let job = state.wait(job).await?;
    let view = if output.view == View::default() { &job.view } else { &output.view };
    let mut report = Report::new(view, format_for_many(), &output.files)?;
    state.outcomes(&job, |outcome, at| report.add(outcome, at)).await?;
    let ending = report.finish().context("the job has expired")?;
    if ending.1.is_none() {
        state.mark_job_fetched(&job).await;
    }
    if let Some(error) = &job.error {
        super::complain(error);
    }
    // The job's own code says more only if it was interrupted, or could not write a file.
    let own = job.exit_code.filter(|&code| code > 2);
    let printed = conclude(ending);
    Ok(own.unwrap_or(printed))
}

pub async fn logs(name: &str, only: Option<Part>) -> Result<u8> {
    let log = read_state().await?.log(name).await?;
    let text = match only {
        None => log.to_string(),
        Some(Part::Stdout) => log.stdout,
        Some(Part::Stderr) => log.stderr,
        Some(Part::Result) => log.result.context("the log holds no oversized result")?,
    };
    io::stdout().write_all(subagent_dispatcher::text::ended(&text).as_bytes())?;
    Ok(0)
}
