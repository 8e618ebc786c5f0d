//! The commands that read what earlier ones left: `report`, `jobs`, `wait`, `stop` and `logs`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use subagent_dispatcher::report::{Report, View, read_outcomes};

use super::args::{Output, Part};
use super::{format_for_many, open_state, print_line};

pub fn report(mut files: Vec<PathBuf>, output: &Output) -> Result<u8> {
    if files.is_empty() {
        files.push("-".into());
    }
    // A missing file is found before half a report has been printed.
    for file in files.iter().filter(|file| file.as_os_str() != "-") {
        file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
    }
    let mut report = Report::new(&output.view, format_for_many(), &output.files)?;
    for file in &files {
        for (outcome, at) in read_outcomes(file)? {
            report.add(&outcome, at);
            if report.is_broken() && output.files.is_empty() {
                break;
            }
        }
    }
    Ok(report.finish()?.context("there are no outcomes to report")?.exit_code())
}

pub async fn jobs() -> Result<u8> {
    open_state().await?.jobs(None).await?.iter().try_for_each(print_line).map(|()| 0)
}

pub async fn stop(job: &str, task: Option<&str>) -> Result<u8> {
    let state = open_state().await?;
    state.stop(job, task).await?;
    state.jobs(Some(job)).await?.iter().try_for_each(print_line).map(|()| 0)
}

pub async fn wait(job: &str, output: &Output) -> Result<u8> {
    let state = open_state().await?;
    let job = state.wait(job).await?;
    let view = if output.view == View::default() { &job.view } else { &output.view };
    let mut report = Report::new(view, format_for_many(), &output.files)?;
    state.outcomes(&job, |outcome| report.add(&outcome, job.at)).await?;
    let worst = report.finish()?.context("the job has expired")?;
    state.mark_job_fetched(&job).await;
    // The job's own code says more only if it was interrupted, or could not write a file.
    Ok(job.exit_code.filter(|&code| code > 2).unwrap_or(worst.exit_code()))
}

pub async fn logs(name: &str, only: Option<Part>) -> Result<u8> {
    let log = open_state().await?.log(name).await?;
    if only == Some(Part::Result) {
        log.result.as_ref().context("the log holds no oversized result")?;
    }
    let parts = [
        (Part::Stdout, "stdout", Some(log.stdout)),
        (Part::Stderr, "stderr", Some(log.stderr)),
        (Part::Result, "result", log.result),
    ];
    let mut out = io::stdout().lock();
    for (part, title, text) in parts {
        let Some(text) = text.filter(|_| only.is_none_or(|only| only == part)) else { continue };
        if only.is_none() {
            writeln!(out, "--- {title} ---")?;
        }
        write!(out, "{text}{}", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })?;
    }
    Ok(0)
}
