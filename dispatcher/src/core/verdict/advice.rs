//! Hints that are advice, and not flags. They may be guessed from stderr, as a status never is.

use subagent_runner::watch::Coverage;

use super::Circumstances;
use crate::core::outcome::Status;
use crate::core::task::Work;

/// Advice on a common mistake. `cause` is the telling line of stderr.
pub fn on_mistake(
    circumstances: &Circumstances<'_>,
    status: Status,
    may_await_stdin: bool,
    cause: Option<&str>,
) -> Option<&'static str> {
    let work = &circumstances.task.work;
    match status {
        // A parent's client or script cannot pass flags.
        Status::NoResult if circumstances.has_parent => {
            Some("print JSON last, as in print(json.dumps(result))")
        }
        Status::NoResult => {
            Some("print JSON last, or put --adapter text, exit or nagios before the script")
        }
        Status::Timeout | Status::Stalled if may_await_stdin && !work.is_goal() => Some(
            "stdin stays open for replies, so reading it to its end never returns; use subagent.input",
        ),
        Status::Failed => on_loading_a_helper(work, cause?),
        _ => None,
    }
}

fn on_loading_a_helper(work: &Work, cause: &str) -> Option<&'static str> {
    let is_inline = matches!(work, Work::Code { .. });
    if cause.contains("Cannot find package 'subagent'") {
        Some(r#"in a module, use createRequire(import.meta.url)("subagent")"#)
    } else if is_inline && cause.contains("import statement outside a module") {
        Some(r#"inline code uses require, as in require("subagent")"#)
    } else if cause.ends_with("subagent: command not found") {
        Some(r#"begin with . "$SUBAGENT_SH""#)
    } else {
        None
    }
}

/// Says that a sandboxed task could have been refused something unseen.
pub fn on_coverage(coverage: Coverage) -> Option<&'static str> {
    match coverage {
        Coverage::Whole => None,
        Coverage::Partial => Some(
            "one of the task's processes could not be watched, so a refusal may have gone unseen",
        ),
        Coverage::None => Some(
            "the sandbox is not watched here, so a refusal may have gone unseen; see dispatcher doctor",
        ),
    }
}
