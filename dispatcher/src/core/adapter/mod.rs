//! How a script's stdout and exit code become a result. The default is the result rule.

mod exit;
mod nagios;
mod perfdata;
mod text;

use subagent_runner::protocol::Exit;

use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::output::{Finding, ResultScanner, Spool, StderrScanner, Stdout};
use crate::core::task::Adapter;

/// Collects stdout in the way that the task's adapter needs. The `u64` is the task's `max_result`.
#[derive(Clone)]
pub enum Collector {
    Json(Box<ResultScanner>),
    Nagios(Spool, u64),
    Exit(Box<StderrScanner>),
    Text(Spool, u64),
}

/// What an adapter is told besides stdout.
pub struct Context<'a> {
    pub exit: Option<Exit>,
    /// The line of stderr that best explains a failure, if stderr may be shown.
    pub cause: Option<&'a str>,
    pub mask: &'a Mask,
    pub summary_chars: usize,
}

/// What an adapter made of a script's output.
pub struct Reading {
    pub stdout: Stdout,
    /// Whether the adapter accepts the way the script exited. If not, the task has failed. For
    /// example, `nagios` accepts the exit codes 0 to 3, and `json` accepts only 0.
    pub exit_is_verdict: bool,
}

impl Collector {
    pub fn new(adapter: Adapter, max_result: u64) -> Self {
        match adapter {
            Adapter::Json => Self::Json(Box::new(ResultScanner::new(max_result))),
            Adapter::Nagios => Self::Nagios(Spool::default(), max_result),
            Adapter::Exit => Self::Exit(Box::default()),
            Adapter::Text => Self::Text(Spool::default(), max_result),
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        match self {
            Self::Json(scanner) => scanner.feed(chunk),
            Self::Exit(scanner) => scanner.feed(chunk),
            Self::Nagios(spool, max_result) | Self::Text(spool, max_result) => {
                spool.bytes.extend_from_slice(chunk);
                spool.settle(*max_result);
            }
        }
    }

    /// `later` is what background processes printed after the script had exited.
    pub fn finish(self, later: Option<Stdout>, context: &Context<'_>) -> Reading {
        let code = match context.exit {
            Some(Exit::Code(code)) => Some(code),
            _ => None,
        };
        let needing_exit_zero = |stdout| Reading { stdout, exit_is_verdict: code == Some(0) };
        if let Self::Nagios(spool, _) | Self::Text(spool, _) = &self
            && let Some(overflow) = spool.overflow()
        {
            let finding = Finding::TooLarge(overflow.clone());
            return needing_exit_zero(Stdout { finding, partial: None });
        }
        match self {
            Self::Json(scanner) => {
                let mut stdout = scanner.finish();
                if let Some(later) = &later {
                    stdout = stdout.followed_by(later);
                }
                needing_exit_zero(stdout)
            }
            Self::Text(spool, _) => {
                needing_exit_zero(stdout_with(Some(text::result(&spool.bytes))))
            }
            Self::Nagios(spool, _) => {
                Reading::of_check(code.and_then(|code| nagios::result(code, &spool.bytes, context)))
            }
            Self::Exit(scanner) => {
                let stdout = scanner.finish(true);
                Reading::of_check(code.map(|code| exit::result(code, &stdout, context)))
            }
        }
    }
}

impl Reading {
    /// For an adapter that makes its result from the exit code, and has none if it rejects the
    /// code.
    fn of_check(result: Option<Json>) -> Self {
        Self { exit_is_verdict: result.is_some(), stdout: stdout_with(result) }
    }
}

fn stdout_with(result: Option<Json>) -> Stdout {
    let finding = match result {
        Some(json) => Finding::Result { json, ignored_lines: 0 },
        None => Finding::Nothing,
    };
    Stdout { finding, partial: None }
}

#[cfg(test)]
mod tests;
