//! `exit`: any command is a check, healthy if it exits 0.

use serde_json::json;

use super::Context;
use crate::core::json::Json;
use crate::core::output::Stderr;

/// `stdout` is scanned in the same way as stderr, because many commands print their errors there.
pub fn result(code: i32, stdout: &Stderr, context: &Context<'_>) -> Json {
    let line = match code {
        0 => stdout.last_line.as_deref().or(context.cause),
        _ => context.cause.or(stdout.cause.as_deref()),
    };
    let summary = match line {
        Some(line) => context.mask.line(line, context.summary_chars),
        None => format!("exited with code {code}"),
    };
    Json::of(&json!({ "healthy": code == 0, "summary": summary, "exit_code": code }))
}
