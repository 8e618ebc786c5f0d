//! From what was seen of an attempt to its outcome.
//!
//! The first reason for which the task was stopped wins. Then come `denied`, `failed`,
//! `bad_result` and `no_result`, in that order.

use nix::sys::signal::Signal;
use subagent_runner::protocol::{Ending, Exit, Stop};

use crate::adapter::{Context, Reading};
use crate::attempt::{End, Observation, exceeded};
use crate::denial::Denial;
use crate::outcome::ERROR_CHARS;
use crate::output::{Excerpt, Finding, Overflow, Stderr, Stdout};
use crate::plan::Plan;
use crate::{Adapter, Bytes, Config, Health, Json, Limit, Outcome, Span, Stats, Status, Task};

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
        denied_call,
        may_await_stdin,
    } = seen;
    let (Plan { task, mask, .. }, mut outcome) = (plan, Outcome::new(id, Status::Ok));
    let (ending, elapsed) = match end {
        End::NotStarted(why) => return (Outcome::because(id, Status::NotStarted, why), None),
        End::Lost(elapsed) => (None, elapsed),
        End::Ended(ending @ Ending { elapsed, .. }) => (Some(ending), elapsed),
    };
    let exit = ending.as_ref().and_then(|ending| ending.exit);
    let exited_0 = exit == Some(Exit::Code(0));
    let error_chars = if config.error_chars == 0 { ERROR_CHARS } else { config.error_chars };
    let is_plain_success =
        exited_0 && out.total() > 0 && task.adapter.unwrap_or_default() == Adapter::Json;
    let mut stderr = stderr.finish(!is_plain_success);
    let cause =
        stderr.cause.as_deref().map(without_scratch_path).filter(|_| config.error_chars > 0);
    let Reading { stdout: Stdout { finding, partial }, exit_is_verdict, complaints } =
        collected.finish(after_exit, &Context { exit, cause, mask, summary_chars: error_chars });
    stderr.complaints.extend(complaints);

    let mut streams = Streams { stdout: out, stderr: err, oversized: None };
    let printed = streams.stdout.total() + streams.stderr.total();
    let refusals = ending.as_ref().map_or(&[][..], |ending| &ending.refusals);
    let denial = Denial::find(plan, refusals, &stderr.complaints, exited_0).or_else(|| {
        denial_of_call(denied_call, &finding, stderr.cause.as_deref().filter(|_| !exited_0))
    });
    let stop = ending.as_ref().and_then(|ending| ending.stop).or_else(|| {
        exceeded(task, printed, calls)
            .or_else(|| {
                hit_max_file(exit, &stderr, task.limits().could_fill_a_file(elapsed))
                    .then_some(Limit::MaxFile)
            })
            .map(Stop::Limit)
    });
    if let Finding::TooLarge(overflow) = &finding {
        streams.oversized = Some(overflow.clone());
    }
    let stop = stop.or(streams.oversized.as_ref().map(|_| Stop::Limit(Limit::MaxResult)));

    let verdict = match (stop, &denial) {
        _ if ending.is_none() => {
            Err(Problem::new(Status::Unknown, "the task's runner died, so the task was killed"))
        }
        (Some(stop), _) => Err(stopped(stop, task)),
        (None, Some(denial)) => {
            Err(Problem::new(Status::Denied, format!("the sandbox refused {}", denial.what)))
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
            outcome.hint = denial.map(|denial| mask.text(&denial.hint)).or_else(|| {
                advice(
                    task,
                    status,
                    may_await_stdin && task.goal.is_none(),
                    stderr.cause.as_deref(),
                )
            });
            (outcome.exit_code, outcome.signal) = match exit.filter(|_| stop.is_none()) {
                Some(Exit::Code(code @ 1..)) => (Some(code), None),
                Some(Exit::Signal(number)) => (None, Some(signal_name(number))),
                _ => (None, None),
            };
        }
    }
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

/// A script is told of a refused call, and may do without. The refusal counts only if the script
/// died of it, or went on to call something unhealthy.
fn denial_of_call(
    refused: Option<Denial>,
    finding: &Finding,
    death: Option<&str>,
) -> Option<Denial> {
    let died_of = death.and_then(|cause| Some(cause.split_once("ToolError: denied")?.1));
    let says_down = matches!(finding, Finding::Result { json, .. } if Health::of_result(json) != Ok(Health::Healthy));
    // With no tools at all, the helper refuses by itself.
    let without_tools =
        died_of.and_then(|why| why.split_once("it needs --allow-tool ")?.1.split(' ').next());
    let without_tools = without_tools.filter(|tool| crate::tools::is_plain_name(tool));
    let own = without_tools.map(|tool| Denial {
        what: format!("the tool {tool}"),
        hint: format!("--allow-tool {tool}"),
    });
    refused.filter(|_| died_of.is_some() || says_down).or(own)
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

/// For a file that the runner could not see, because the script deleted it or had no sandbox.
fn hit_max_file(exit: Option<Exit>, stderr: &Stderr, could_have: bool) -> bool {
    match exit {
        Some(Exit::Code(0)) => stderr.blames_file_size && could_have,
        Some(Exit::Code(code)) => stderr.blames_file_size || code == 128 + Signal::SIGXFSZ as i32,
        _ => false,
    }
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
