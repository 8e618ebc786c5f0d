//! From what was seen of an attempt to its outcome.
//!
//! The first reason for which the task was stopped wins, except that `denied` wins over running
//! out of time. Then come `denied`, `failed`, `bad_result` and `no_result`, in that order.

use nix::sys::signal::Signal;
use subagent_runner::protocol::{Exit, Stop};
use subagent_runner::watch::{Coverage, Findings, RefusalLog};

use crate::attempt::{End, Observation, exceeded};
use crate::core::adapter::{Context, Reading};
use crate::core::denial::{self, Refused};
use crate::core::json::Json;
use crate::core::outcome::ERROR_CHARS;
use crate::core::outcome::{Health, Outcome, Stats, Status};
use crate::core::output::{Excerpt, Finding, Overflow, Stdout};
use crate::core::task::{Adapter, Bytes, Span, Task};
use crate::engine::config::Config;
use crate::resources::plan::Plan;
use subagent_runner::protocol::Limit;

/// The most entries in `refused` and in `killed`, and the longest of them.
const MAX_LISTED: usize = 10;
const MAX_ENTRY_CHARS: usize = 300;

/// What a log is made from, if the outcome turns out to need one.
pub struct Streams {
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    pub oversized: Option<Overflow>,
}

/// Why a task is not `ok`.
struct Problem {
    status: Status,
    limit: Option<Limit>,
    error: String,
}

impl Problem {
    fn new(status: Status, error: impl ToString) -> Self {
        Self { status, limit: None, error: error.to_string() }
    }
}

/// A task that did not start has no streams.
pub fn judge(
    id: &str,
    plan: &Plan,
    seen: Observation,
    config: &Config,
) -> (Outcome, Option<Streams>) {
    let Observation {
        end,
        collected,
        after_exit,
        stderr,
        excerpts: [out, err],
        calls,
        refused_calls,
        may_await_stdin,
    } = seen;
    let (Plan { task, mask, .. }, mut outcome) = (plan, Outcome::new(id, Status::Ok));
    let (ending, elapsed) = match end {
        End::NotStarted(why) => return (Outcome::because(id, Status::NotStarted, why), None),
        End::Lost(elapsed) => (None, elapsed),
        End::Ended(ending) => {
            let elapsed = ending.elapsed;
            (Some(ending), elapsed)
        }
    };
    let exit = ending.as_ref().and_then(|ending| ending.exit);
    let exited_0 = exit == Some(Exit::Code(0));
    let error_chars = if config.error_chars == 0 { ERROR_CHARS } else { config.error_chars };
    let is_plain_success =
        exited_0 && out.total() > 0 && task.adapter.unwrap_or_default() == Adapter::Json;
    let stderr = stderr.finish(!is_plain_success);
    let cause =
        stderr.cause.as_deref().map(without_scratch_path).filter(|_| config.error_chars > 0);
    let Reading { stdout: Stdout { finding, partial }, exit_is_verdict } =
        collected.finish(after_exit, &Context { exit, cause, mask, summary_chars: error_chars });

    let mut streams = Streams { stdout: out, stderr: err, oversized: None };
    let printed = streams.stdout.total() + streams.stderr.total();
    let stop = ending.as_ref().and_then(|ending| ending.stop);
    let stop = stop.or_else(|| exceeded(task, printed, calls).map(Stop::Limit));
    let findings = ending.as_ref().map(|ending| &ending.findings);
    let no_refusals = RefusalLog::default();
    let refused =
        Refused::new(plan, findings.map_or(&no_refusals, |found| &found.refusals), &refused_calls);
    let is_unhealthy = matches!(&finding, Finding::Result { json, .. } if Health::of_result(json) != Ok(Health::Healthy));
    let denial = refused.reason(
        plan,
        denial::Ending { has_failed: !exit_is_verdict && stop.is_none(), is_unhealthy },
    );
    if let Finding::TooLarge(overflow) = &finding {
        streams.oversized = Some(overflow.clone());
    }
    let stop = stop.or(streams.oversized.as_ref().map(|_| Stop::Limit(Limit::MaxResult)));

    let verdict = match (stop, &denial) {
        _ if ending.is_none() => {
            Err(Problem::new(Status::Unknown, "the task's runner died, so the task was killed"))
        }
        // A script that waits for what it was refused says nothing about what it checks.
        (Some(stop @ (Stop::Timeout | Stop::Stalled)), Some(what)) => {
            let error =
                format!("the sandbox refused {what}, and then: {}", stopped(stop, task).error);
            Err(Problem::new(Status::Denied, error))
        }
        (Some(stop), _) => Err(stopped(stop, task)),
        (None, Some(what)) => {
            Err(Problem::new(Status::Denied, format!("the sandbox refused {what}")))
        }
        (None, None) if !exit_is_verdict => {
            Err(Problem::new(Status::Failed, cause.map_or_else(|| describe(exit), str::to_owned)))
        }
        (None, None) => accept(&finding, task, cause),
    };
    match verdict {
        Ok((result, ignored_lines)) => {
            outcome.result = Some(mask.json(result));
            outcome.ignored_lines = Some(ignored_lines).filter(|&lines| lines > 0);
        }
        Err(Problem { status, limit, error }) => {
            (outcome.status, outcome.limit) = (status, limit);
            outcome.error = Some(mask.line(&error, error_chars));
            let adapted =
                if let Finding::Result { json, .. } = finding { Some(json) } else { None };
            outcome.partial = partial
                .or(adapted.filter(|json| json.as_str().starts_with('{')))
                .map(|json| mask.json(json));
            outcome.hint = advice(
                task,
                status,
                may_await_stdin && task.goal.is_none(),
                stderr.cause.as_deref(),
            );
            (outcome.exit_code, outcome.signal) = match exit.filter(|_| stop.is_none()) {
                Some(Exit::Code(code @ 1..)) => (Some(code), None),
                Some(Exit::Signal(number)) => (None, Some(signal_name(number))),
                _ => (None, None),
            };
        }
    }
    outcome.hint = refused.hint(plan).map(|flags| mask.text(&flags)).or(outcome.hint);
    // The flags for a denied task stand alone, so that they can be pasted.
    if outcome.status != Status::Denied
        && let Some(warning) = findings.and_then(|findings| warning_if_unwatched(plan, findings))
    {
        let advice = outcome.hint.map(|advice| advice + "; ").unwrap_or_default();
        outcome.hint = Some(advice + warning);
    }
    let (first_refused, more_refused) = refused.summary(MAX_LISTED);
    let as_line = |text: &String| mask.line(text, MAX_ENTRY_CHARS);
    outcome.refused = first_refused.iter().map(as_line).collect();
    outcome.refused_more = Some(more_refused).filter(|&more| more > 0);
    outcome.killed =
        ending.iter().flat_map(|ending| &ending.killed).take(MAX_LISTED).map(as_line).collect();
    outcome.ms = elapsed.as_millis() as u64;
    outcome.stats = ending.filter(|_| config.stats).map(|ending| Stats {
        cpu_ms: ending.cpu_time.as_millis() as u64,
        peak_bytes: ending.peak_bytes,
        stdout_bytes: streams.stdout.total(),
        stderr_bytes: streams.stderr.total(),
        calls,
    });
    (outcome, Some(streams))
}

/// The result of a script that ended well, and the number of lines after it.
fn accept(finding: &Finding, task: &Task, cause: Option<&str>) -> Result<(Json, u64), Problem> {
    let bad = |why: String| Problem::new(Status::BadResult, why);
    match finding {
        Finding::Result { json, ignored_lines } => {
            Health::of_result(json).map_err(|why| bad(why.into()))?;
            task.schema.iter().try_for_each(|schema| schema.check(json)).map_err(bad)?;
            Ok((json.clone(), *ignored_lines))
        }
        Finding::Flawed(flaw) => Err(bad(flaw.to_string())),
        Finding::TooLarge(_) => Err(stopped(Stop::Limit(Limit::MaxResult), task)),
        Finding::Nothing => {
            let said = cause.map(|cause| format!("; stderr: {cause}")).unwrap_or_default();
            Err(Problem::new(Status::NoResult, format!("no JSON on stdout{said}")))
        }
    }
}

/// A shell names inline code, or a script that has travelled, by a path that means nothing to the
/// reader.
fn without_scratch_path(cause: &str) -> &str {
    let path = cause.split_once(": ").map(|(path, _)| path);
    let path = path.filter(|path| {
        path.starts_with('/') && path.contains(subagent_runner::sandbox::SCRATCH_PREFIX)
    });
    path.and_then(|path| path.rfind('/')).map_or(cause, |at| &cause[at + 1..])
}

/// Says that a sandboxed task could have been refused something unseen.
fn warning_if_unwatched(plan: &Plan, findings: &Findings) -> Option<&'static str> {
    plan.sandbox.as_ref()?;
    match findings.coverage {
        Coverage::Whole => None,
        Coverage::Partial => Some(
            "one of the task's processes could not be watched, so a refusal may have gone unseen",
        ),
        Coverage::None => Some(
            "the sandbox is not watched here, so a refusal may have gone unseen; see dispatcher doctor",
        ),
    }
}

fn advice(
    task: &Task,
    status: Status,
    may_await_stdin: bool,
    cause: Option<&str>,
) -> Option<String> {
    let advice = match status {
        Status::NoResult if task.origin.is_some() => {
            "print JSON last, as in print(json.dumps(result))"
        }
        Status::NoResult => {
            "print JSON last, or put --adapter text, exit or nagios before the script"
        }
        Status::Timeout | Status::Stalled if may_await_stdin => {
            "stdin stays open for replies, so reading it to its end never returns; use subagent.input"
        }
        Status::Failed if cause?.contains("Cannot find package 'subagent'") => {
            r#"in a module, use createRequire(import.meta.url)("subagent")"#
        }
        Status::Failed
            if task.code.is_some() && cause?.contains("import statement outside a module") =>
        {
            r#"inline code uses require, as in require("subagent")"#
        }
        Status::Failed if cause?.ends_with("subagent: command not found") => {
            r#"begin with . "$SUBAGENT_SH""#
        }
        _ => return None,
    };
    Some(advice.to_owned())
}

fn stopped(stop: Stop, task: &Task) -> Problem {
    let limits = task.limits();
    let span = |span: Option<Span>| span.map(|span| span.to_string()).unwrap_or_default();
    let limit = match stop {
        Stop::Timeout => {
            return Problem::new(
                Status::Timeout,
                format!("timed out after {}", Span(limits.timeout)),
            );
        }
        Stop::Stalled => {
            return Problem::new(
                Status::Stalled,
                format!("no output for {}", span(task.idle_timeout)),
            );
        }
        Stop::Cancelled => return Problem::new(Status::Cancelled, "stopped on request"),
        Stop::Limit(limit) => limit,
    };
    let error = match limit {
        Limit::Memory => format!("used more than {} of memory", Bytes(limits.memory)),
        Limit::CpuTime => format!("used more than {} of CPU time", span(task.cpu_time)),
        Limit::Processes => format!("had more than {} processes at once", limits.processes),
        Limit::MaxOutput => format!("printed more than {}", Bytes(task.max_output())),
        Limit::MaxFile => format!("wrote a file past {}", Bytes(limits.max_file)),
        Limit::MaxCalls => format!("made more than {} tool calls", task.max_calls()),
        Limit::MaxTurns | Limit::MaxTokens => "its budget ran out".into(),
        Limit::MaxResult => format!("gave a result of more than {}", Bytes(task.max_result())),
    };
    Problem { status: Status::Limit, limit: Some(limit), error }
}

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
