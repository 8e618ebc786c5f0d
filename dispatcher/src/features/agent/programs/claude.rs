//! Claude Code.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

pub struct Claude;

impl Program for Claude {
    fn settings(&self) -> Settings {
        Settings {
            key_variables: &["ANTHROPIC_API_KEY"],
            url: first_set(&["ANTHROPIC_BASE_URL"]),
            usual_url: Some("https://api.anthropic.com"),
            ..Settings::default()
        }
    }

    fn prepare(&self, command: &mut Command, start: Start<'_>) -> Result<String> {
        let Start { access, home, max_turns, prompt } = start;
        // Without --bare, Claude Code runs the project's hooks. The tools are allowed by name,
        // because it refuses to skip its permission checks when it runs as root.
        command
            .args(["--bare", "-p", "--output-format", "stream-json", "--verbose"])
            .args(["--permission-mode", "dontAsk", "--allowedTools", "Bash,Read,Edit"])
            .args(["--no-session-persistence", "--strict-mcp-config", "--setting-sources", ""])
            .args(["--max-turns", &max_turns.to_string()])
            .args(access.model_option())
            .env("CLAUDE_CONFIG_DIR", home)
            .env("ANTHROPIC_API_KEY", access.key())
            .env("ANTHROPIC_BASE_URL", access.url_without("/v1"))
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("CLAUDE_CODE_MAX_RETRIES", "4");
        Ok(prompt)
    }

    fn follow(&self, event: &Value, printed: &mut Printed) -> Vec<Report> {
        let mut calls = Vec::new();
        if event["type"] == "user" {
            // The results of tool calls arrive as a message from the user.
            printed.is_calling = false;
        } else if event["type"] == "assistant"
            && let Some(blocks) = event["message"]["content"].as_array()
        {
            for call in blocks.iter().filter(|block| block["type"] == "tool_use") {
                printed.begin_calls();
                calls.push(Report::Called(text(&call["name"])));
            }
        }
        calls
    }

    fn conclude(&self, printed: &Printed, _: &Path) -> Option<Ending> {
        let last = &printed.last;
        if last["type"] != "result" {
            return None;
        }
        // A failure can have the subtype "success", so `is_error` is checked too.
        let answer = match (last["subtype"].as_str(), last["is_error"].as_bool()) {
            (Some("error_max_turns"), _) => Err(Report::OutOfTurns),
            (Some("success"), Some(false)) => Ok(text(&last["result"])),
            _ => Err(Report::Failed(text(last.get("result").unwrap_or(&last["errors"][0])))),
        };
        let mut turns = sum(last, &["num_turns"]);
        if matches!(answer, Err(Report::OutOfTurns)) {
            // Claude Code also counts the turn that the limit kept it from taking.
            turns = turns.saturating_sub(1);
        }
        let used = &last["usage"];
        let input =
            sum(used, &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]);
        let output = sum(used, &["output_tokens"]);
        let usage = Usage::of_tokens(input, output, last["total_cost_usd"].as_f64());
        Some(Ending { usage: Usage { turns, ..usage }, answer })
    }
}
