//! From what was seen of an attempt to its outcome.
//!
//! The first reason for which the task was stopped wins. Then come `denied`, `failed`,
//! `bad_result` and `no_result`, in that order.

use nix::sys::signal::Signal;
use subagent_runner::protocol::{Ending, Exit, Stop};

use crate::attempt::{End, Observation};
use crate::denial::Denial;
use crate::outcome::ERROR_CHARS;
use crate::output::{Finding, Stderr};
use crate::plan::Plan;
use crate::{Bytes, Config, Health, Limit, Outcome, Span, Stats, Status, Task, text};

pub fn judge(id: &str, plan: &Plan, seen: Observation, config: &Config) -> Outcome {
    let Observation { end, stdout, stderr, stdout_bytes, stderr_bytes } = seen;
    let ending = match end {
        End::Ended(ending) => ending,
        End::NotStarted(why) => return Outcome::because(id, Status::NotStarted, why),
        End::Lost(elapsed) => {
            let lost = Outcome::because(
                id,
                Status::Unknown,
                "the task's runner died, so the task was killed",
            );
            return Outcome { partial: stdout.partial, ms: elapsed.as_millis() as u64, ..lost };
        }
    };
    let succeeded = ending.exit == Some(Exit::Code(0));
    let stderr = stderr.finish(!succeeded || !matches!(stdout.finding, Finding::Result { .. }));
    let denial = Denial::find(plan, &ending.refusals, &stderr.complaints, succeeded);
    let flooded = stdout_bytes + stderr_bytes > plan.task.max_output();
    let stop = ending.stop.or(flooded.then_some(Stop::Limit(Limit::MaxOutput)));
    let stop =
        stop.or_else(|| hit_max_file(&ending, &stderr).then_some(Stop::Limit(Limit::MaxFile)));
    let cause = stderr.cause.filter(|_| config.error_chars > 0);

    let mut outcome = Outcome::new(id, Status::Ok);
    outcome.hint = denial.as_ref().map(|denial| denial.hint.clone());
    if stop.is_none() {
        (outcome.exit_code, outcome.signal) = match ending.exit {
            Some(Exit::Code(code @ 1..)) => (Some(code), None),
            Some(Exit::Signal(number)) => (None, Some(signal_name(number))),
            _ => (None, None),
        };
    }
    let problem = match (stop, stdout.finding, denial) {
        (Some(stop), ..) => Some(stopped(stop, &plan.task, &mut outcome)),
        (None, Finding::TooLarge { bytes }, _) => {
            outcome.limit = Some(Limit::MaxResult);
            let allowed = Bytes(plan.task.max_result());
            Some((
                Status::Limit,
                format!("the result has {bytes} bytes, and max_result is {allowed}"),
            ))
        }
        (None, _, Some(denial)) => {
            Some((Status::Denied, format!("the sandbox refused {}", denial.what)))
        }
        (None, ..) if !succeeded => {
            Some((Status::Failed, cause.unwrap_or_else(|| failure(&outcome))))
        }
        (None, Finding::Flawed(flaw), _) => Some((Status::BadResult, flaw.to_string())),
        (None, Finding::Nothing, _) => {
            outcome.hint = Some("print the result as JSON on the last line of stdout".into());
            let said = cause.map(|cause| format!("; stderr: {cause}")).unwrap_or_default();
            Some((Status::NoResult, format!("no JSON on stdout{said}")))
        }
        (None, Finding::Result { json, ignored_lines }, _) => match Health::of_result(&json) {
            Err(why) => Some((Status::BadResult, why.to_owned())),
            Ok(_) => {
                outcome.result = Some(json);
                outcome.ignored_lines = Some(ignored_lines).filter(|&lines| lines > 0);
                None
            }
        },
    };
    if let Some((status, error)) = problem {
        let most = if config.error_chars == 0 { ERROR_CHARS } else { config.error_chars };
        (outcome.status, outcome.error) = (status, Some(text::one_line(&error, most)));
        outcome.partial = stdout.partial;
    }
    outcome.ms = ending.elapsed.as_millis() as u64;
    outcome.stats = config.stats.then_some(Stats {
        cpu_ms: ending.cpu_time.as_millis() as u64,
        peak_bytes: ending.peak_bytes,
        stdout_bytes,
        stderr_bytes,
        calls: 0,
    });
    outcome
}

/// For a file that the runner could not see, because the script deleted it or had no sandbox.
fn hit_max_file(ending: &Ending, stderr: &Stderr) -> bool {
    let signs =
        ["[Errno 27] File too large", "EFBIG:", ": File too large", "File size limit exceeded"];
    let blames_size =
        stderr.cause.iter().any(|cause| signs.iter().any(|sign| cause.contains(sign)));
    matches!(ending.exit, Some(Exit::Code(code @ 1..)) if blames_size || code == 128 + Signal::SIGXFSZ as i32)
}

fn stopped(stop: Stop, task: &Task, outcome: &mut Outcome) -> (Status, String) {
    let limits = task.limits();
    let span = |span: Option<Span>| span.map(|span| span.to_string()).unwrap_or_default();
    let limit = match stop {
        Stop::Timeout => {
            return (Status::Timeout, format!("timed out after {}", Span(limits.timeout)));
        }
        Stop::Stalled => {
            return (Status::Stalled, format!("no output for {}", span(task.idle_timeout)));
        }
        Stop::Cancelled => return (Status::Cancelled, "cancelled".into()),
        Stop::Limit(limit) => *outcome.limit.insert(limit),
    };
    let error = match limit {
        Limit::Memory => format!("used more than {} of memory", Bytes(limits.memory)),
        Limit::CpuTime => format!("used more than {} of CPU time", span(task.cpu_time)),
        Limit::Processes => format!("had more than {} processes at once", limits.processes),
        Limit::MaxOutput => format!("printed more than {}", Bytes(task.max_output())),
        Limit::MaxFile => format!("wrote a file past {}", Bytes(limits.max_file)),
        Limit::MaxResult => format!("gave a result of more than {}", Bytes(task.max_result())),
    };
    (Status::Limit, error)
}

fn failure(outcome: &Outcome) -> String {
    match (&outcome.signal, outcome.exit_code) {
        (Some(signal), _) => format!("killed by {signal}"),
        (None, code) => format!("exited with code {}", code.unwrap_or_default()),
    }
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.to_string())
}
