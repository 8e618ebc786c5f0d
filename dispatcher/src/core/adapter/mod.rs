//! How a script's stdout and exit code become a result. The default is the result rule.

mod exit;
mod nagios;
mod text;

use subagent_runner::protocol::Exit;

use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::output::{Finding, ResultScanner, Spool, StderrScanner, Stdout};
use crate::core::task::Adapter;

/// Stdout as it is collected, in the way that the task's adapter needs.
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
    /// The telling line of stderr, if stderr may be shown.
    pub cause: Option<&'a str>,
    pub mask: &'a Mask,
    pub summary_chars: usize,
}

pub struct Reading {
    pub stdout: Stdout,
    /// Whether the way the script exited is a verdict, and not a failure.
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

    /// `later` is what leftover processes printed without ever closing the pipe.
    pub fn finish(self, later: Option<Stdout>, context: &Context<'_>) -> Reading {
        let code = match context.exit {
            Some(Exit::Code(code)) => Some(code),
            _ => None,
        };
        let plain = |stdout| Reading { stdout, exit_is_verdict: code == Some(0) };
        let found = |json: Option<Json>| {
            let finding =
                json.map_or(Finding::Nothing, |json| Finding::Result { json, ignored_lines: 0 });
            Stdout { finding, partial: None }
        };
        let verdict = |result: Option<Json>| Reading {
            exit_is_verdict: result.is_some(),
            stdout: found(result),
        };
        if let Self::Nagios(spool, _) | Self::Text(spool, _) = &self
            && let Some(overflow) = spool.overflow()
        {
            return plain(Stdout { finding: Finding::TooLarge(overflow.clone()), partial: None });
        }
        match self {
            Self::Json(scanner) => plain(later.iter().fold(scanner.finish(), Stdout::followed_by)),
            Self::Text(spool, _) => plain(found(Some(text::result(&spool.bytes)))),
            Self::Nagios(spool, _) => {
                verdict(code.and_then(|code| nagios::result(code, &spool.bytes, context)))
            }
            Self::Exit(scanner) => {
                let stdout = scanner.finish(true);
                verdict(code.map(|code| exit::result(code, &stdout, context)))
            }
        }
    }
}
