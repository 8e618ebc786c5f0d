//! From what was seen of an attempt to a draft of its outcome.
//!
//! The first reason for which the task was stopped wins, except that `denied` wins over running
//! out of time. Then come `denied`, `failed`, `bad_result` and `no_result`, in that order.

mod advice;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use subagent_runner::protocol::{Ending, Exit, Limit, Stop};
use subagent_runner::sandbox::SCRATCH_PREFIX;
use subagent_runner::watch::RefusalLog;

use crate::core::adapter::{self, Collector, Reading};
use crate::core::denial::{Answer, Refused};
use crate::core::finish::{Draft, Failure, MAX_QUICK_BYTES, OutputOptions, Printed};
use crate::core::json::Json;
use crate::core::log::Streams;
use crate::core::mask::Mask;
use crate::core::outcome::{Health, Outcome, Stats, Status};
use crate::core::output::{Excerpt, Finding, StderrScanner, Stdout};
use crate::core::task::{Adapter, Bytes, Limits, ResolvedTask, Schema, Span, Work};

/// The most entries in `refused` and in `killed`.
const MAX_LISTED: usize = 10;

/// How an attempt came to its end.
pub enum End {
    Ended(Box<Ending>),
    NotStarted(String),
    /// The runner died, or stopped answering, after this long.
    Lost(Duration),
}

/// All that was seen of an attempt.
pub struct Observation {
    pub end: End,
    /// Stdout, as the task's adapter has collected it.
    pub collected: Collector,
    /// What leftover processes printed without ever closing the pipe.
    pub after_exit: Option<Stdout>,
    pub stderr: StderrScanner,
    pub stdout_excerpt: Excerpt,
    pub stderr_excerpt: Excerpt,
    pub calls: u64,
    /// Whether it read its input, made no call, and had a stdin that stayed open.
    pub may_await_stdin: bool,
}

/// What the verdict needs to know besides the observation.
pub struct Circumstances<'a> {
    pub task: &'a ResolvedTask,
    pub mask: &'a Mask,
    pub options: OutputOptions,
    pub has_parent: bool,
    /// What was refused in the task's tool calls.
    pub refused_calls: &'a RefusalLog,
    /// The patterns of `ignore_denied`, as absolute and canonical paths where they are paths.
    pub ignored: &'a [String],
    /// Whether a hint must not propose all of a directory in place of some files in it.
    pub is_too_wide: &'a dyn Fn(&Path) -> bool,
}

impl Observation {
    /// Whether [`judge`] may take so long that it should get a thread of its own.
    pub fn is_slow_to_judge(&self, task: &ResolvedTask) -> bool {
        let has_refusals = matches!(&self.end, End::Ended(ending) if !ending.findings.refusals.listed().is_empty());
        task.schema.is_some()
            || has_refusals
            || self.stdout_excerpt.total() > MAX_QUICK_BYTES as u64
    }
}

pub fn judge(seen: Observation, circumstances: &Circumstances<'_>) -> Draft {
    let Circumstances { task, mask, options, .. } = *circumstances;
    let (ending, elapsed) = match seen.end {
        End::Ended(ref ending) => (Some(&**ending), ending.elapsed),
        End::Lost(elapsed) => (None, elapsed),
        End::NotStarted(why) => {
            return Draft {
                mask: mask.clone(),
                ..Draft::failed(&task.id, Failure::not_started(why))
            };
        }
    };
    let exit = ending.and_then(|ending| ending.exit);
    let stdout_bytes = seen.stdout_excerpt.total();
    let stderr_bytes = seen.stderr_excerpt.total();

    // Looking for the cause on stderr is spared where it will hardly be needed.
    let looks_ok = exit == Some(Exit::Code(0)) && stdout_bytes > 0 && task.adapter == Adapter::Json;
    let stderr = seen.stderr.finish(!looks_ok);
    let cause =
        stderr.cause.as_deref().map(without_scratch_path).filter(|_| options.error_chars > 0);
    let context = adapter::Context { exit, cause, mask, summary_chars: options.max_error_chars() };
    let Reading { stdout: Stdout { finding, partial }, exit_is_verdict } =
        seen.collected.finish(seen.after_exit, &context);

    let passed_limit = task.limits.exceeded_by(stdout_bytes + stderr_bytes, seen.calls);
    let stop = ending.and_then(|ending| ending.stop).or(passed_limit.map(Stop::Limit));
    let no_refusals = RefusalLog::default();
    let of_processes = ending.map_or(&no_refusals, |ending| &ending.findings.refusals);
    let refused = Refused::new(of_processes, circumstances.refused_calls, circumstances.ignored);
    let answer = Answer {
        has_failed: !exit_is_verdict && stop.is_none(),
        is_unhealthy: is_unhealthy(&finding),
    };
    let denial = match task.work {
        Work::Goal(_) => refused.denial_of_goal(answer),
        Work::Script { .. } | Work::Code { .. } => refused.denial_of_script(answer),
    };
    let oversized_result =
        if let Finding::TooLarge(overflow) = &finding { Some(overflow.clone()) } else { None };
    let stop = stop.or(oversized_result.as_ref().map(|_| Stop::Limit(Limit::MaxResult)));

    let verdict = match (stop, denial) {
        _ if ending.is_none() => {
            Err(Failure::new(Status::Unknown, "the task's runner died, so the task was killed"))
        }
        // A script that waits for what it was refused says nothing about what it checks.
        (Some(stop @ (Stop::Timeout | Stop::Stalled)), Some(what)) => {
            let then = stopped(stop, &task.limits).cause;
            Err(Failure::new(
                Status::Denied,
                format!("the sandbox refused {what}, and then: {then}"),
            ))
        }
        (Some(stop), _) => Err(stopped(stop, &task.limits)),
        (None, Some(what)) => {
            Err(Failure::new(Status::Denied, format!("the sandbox refused {what}")))
        }
        (None, None) if !exit_is_verdict => {
            Err(Failure::new(Status::Failed, cause.map_or_else(|| describe(exit), str::to_owned)))
        }
        (None, None) => check_result(&finding, task.schema.as_ref(), cause),
    };

    let streams = Streams {
        stdout: seen.stdout_excerpt,
        stderr: seen.stderr_excerpt,
        oversized_result,
        adapter: task.adapter,
    };
    let mut draft = Draft {
        outcome: Outcome::new(&task.id, Status::Ok),
        mask: mask.clone(),
        printed: Printed::Streams(Box::new(streams)),
    };
    match (verdict, finding) {
        (Ok(()), Finding::Result { json, ignored_lines }) => {
            draft.outcome.result = Some(json);
            draft.outcome.ignored_lines = Some(ignored_lines).filter(|&lines| lines > 0);
        }
        (Ok(()), _) => unreachable!("only a result passes `check_result`"),
        (Err(failure), finding) => {
            draft.fail(failure);
            draft.outcome.partial = partial.or_else(|| object_in(finding));
            // How a task exits after it has been stopped says nothing about the script.
            match exit.filter(|_| stop.is_none()) {
                Some(Exit::Code(code @ 1..)) => draft.outcome.exit_code = Some(code),
                Some(Exit::Signal(number)) => draft.outcome.signal = Some(signal_name(number)),
                _ => {}
            }
        }
    }

    let outcome = &mut draft.outcome;
    let advice = advice::on_mistake(
        circumstances,
        outcome.status,
        seen.may_await_stdin,
        stderr.cause.as_deref(),
    );
    outcome.hint = refused.hint(circumstances.is_too_wide).or(advice.map(str::to_owned));
    let (first_refused, more_refused) = refused.summary(MAX_LISTED);
    outcome.refused = first_refused;
    outcome.refused_more = Some(more_refused).filter(|&more| more > 0);
    outcome.ms = elapsed.as_millis() as u64;
    if let Some(ending) = ending {
        add_coverage_warning(outcome, task, ending);
        outcome.killed = ending.killed.iter().take(MAX_LISTED).cloned().collect();
        outcome.stats = Some(Stats {
            cpu_ms: ending.cpu_time.as_millis() as u64,
            peak_bytes: ending.peak_bytes,
            stdout_bytes,
            stderr_bytes,
            calls: seen.calls,
            warm: ending.was_warm,
        });
    }
    draft
}

fn is_unhealthy(finding: &Finding) -> bool {
    matches!(finding, Finding::Result { json, .. } if Health::of_result(json) != Ok(Health::Healthy))
}

/// An adapter's result, which serves as the `partial` of a task that is not `ok`.
fn object_in(finding: Finding) -> Option<Json> {
    match finding {
        Finding::Result { json, .. } if json.as_str().starts_with('{') => Some(json),
        _ => None,
    }
}

/// Checks what a script that ended well has printed.
fn check_result(
    finding: &Finding,
    schema: Option<&Schema>,
    cause: Option<&str>,
) -> Result<(), Failure> {
    let bad = |why: &str| Failure::new(Status::BadResult, why);
    match finding {
        Finding::Result { json, .. } => {
            Health::of_result(json).map_err(bad)?;
            schema.map_or(Ok(()), |schema| schema.check(json).map_err(|why| bad(&why)))
        }
        Finding::Flawed(flaw) => Err(bad(&flaw.to_string())),
        Finding::Nothing | Finding::TooLarge(_) => {
            let said = cause.map(|cause| format!("; stderr: {cause}")).unwrap_or_default();
            Err(Failure::new(Status::NoResult, format!("no JSON on stdout{said}")))
        }
    }
}

/// The flags for a denied task stand alone, so that they can be pasted.
fn add_coverage_warning(outcome: &mut Outcome, task: &ResolvedTask, ending: &Ending) {
    if task.grants.sandbox
        && outcome.status != Status::Denied
        && let Some(warning) = advice::on_coverage(ending.findings.coverage)
    {
        let before = outcome.hint.take().map(|hint| hint + "; ").unwrap_or_default();
        outcome.hint = Some(before + warning);
    }
}

/// A shell names inline code, or a script that was sent to a host, by a path that means nothing to
/// the reader.
fn without_scratch_path(cause: &str) -> &str {
    let path = cause.split_once(": ").map(|(path, _)| path);
    let path = path.filter(|path| path.starts_with('/') && path.contains(SCRATCH_PREFIX));
    path.and_then(|path| path.rfind('/')).map_or(cause, |at| &cause[at + 1..])
}

fn stopped(stop: Stop, limits: &Limits) -> Failure {
    let span = |time: Option<Duration>| Span(time.unwrap_or_default());
    match stop {
        Stop::Timeout => {
            Failure::new(Status::Timeout, format!("timed out after {}", Span(limits.timeout)))
        }
        Stop::Stalled => {
            Failure::new(Status::Stalled, format!("no output for {}", span(limits.idle_timeout)))
        }
        Stop::Cancelled => Failure::stopped_on_request(),
        Stop::Limit(limit) => {
            let cause = match limit {
                Limit::Memory => format!("used more than {} of memory", Bytes(limits.memory)),
                Limit::CpuTime => format!("used more than {} of CPU time", span(limits.cpu_time)),
                Limit::Processes => format!(
                    "needed more than {} processes or {} threads at once",
                    limits.processes,
                    limits.for_runner().max_threads()
                ),
                Limit::MaxOutput => format!("printed more than {}", Bytes(limits.max_output)),
                Limit::MaxFile => {
                    format!("wrote a file past {}", Bytes(limits.max_file.unwrap_or(0)))
                }
                Limit::MaxDisk => format!("held more than {} in TMPDIR", Bytes(limits.max_disk)),
                Limit::MaxCalls => format!("made more than {} tool calls", limits.max_calls),
                Limit::MaxTurns | Limit::MaxTokens => "its budget ran out".into(),
                Limit::MaxResult => {
                    format!("gave a result of more than {}", Bytes(limits.max_result))
                }
            };
            Failure::limit(limit, cause)
        }
    }
}

/// How a process ended, in words that follow its name.
pub fn describe(exit: Option<Exit>) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("exited with code {code}"),
        Some(Exit::Signal(number)) => format!("killed by {}", signal_name(number)),
        None => "could not be killed".into(),
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}
