//! `exit`: any command is a check, healthy if it exits 0.

use serde_json::json;

use super::Context;
use crate::core::json::Json;
use crate::core::output::Stderr;

pub fn result(code: i32, stdout: &Stderr, context: &Context<'_>) -> Json {
    let telling = match code {
        0 => stdout.last_line.as_deref().or(context.cause),
        _ => context.cause.or(stdout.cause.as_deref()),
    };
    let summary = telling.map_or_else(
        || format!("exited with code {code}"),
        |line| context.mask.line(line, context.summary_chars),
    );
    Json::of(&json!({ "healthy": code == 0, "summary": summary, "exit_code": code }))
}
