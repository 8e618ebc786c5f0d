//! Claude Code.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

pub struct Claude;

impl Program for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn settings(&self) -> Settings {
        Settings {
            key_variables: &["ANTHROPIC_API_KEY"],
            url: first_set(&["ANTHROPIC_BASE_URL"]),
            usual_url: Some("https://api.anthropic.com"),
            ..Settings::default()
        }
    }

    fn prepare(
        &self,
        command: &mut Command,
        Start { access, home, max_turns, prompt }: Start<'_>,
    ) -> Result<String> {
        // Without --bare it runs the project's hooks. Skipping permissions is refused to root.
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
        let blocks =
            event["message"]["content"].as_array().filter(|_| event["type"] == "assistant");
        let calls = blocks.into_iter().flatten().filter(|block| block["type"] == "tool_use");
        let calls: Vec<_> = calls.map(|call| Report::Called(text(&call["name"]))).collect();
        if !calls.is_empty() {
            printed.begin_calls();
        } else if event["type"] == "user" {
            printed.is_calling = false;
        }
        calls
    }

    fn conclude(&self, Printed { last, .. }: &Printed, _: &Path) -> Option<Ending> {
        let used = Some(&last["usage"]).filter(|_| last["type"] == "result")?;
        let input =
            sum(used, &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]);
        let usage =
            Usage::of_tokens(input, sum(used, &["output_tokens"]), last["total_cost_usd"].as_f64());
        // A failure can have the subtype "success".
        let answer = match (last["subtype"].as_str(), last["is_error"].as_bool()) {
            (Some("error_max_turns"), _) => Err(Report::OutOfTurns),
            (Some("success"), Some(false)) => Ok(text(&last["result"])),
            _ => Err(Report::Failed(text(last.get("result").unwrap_or(&last["errors"][0])))),
        };
        // At its limit it counts the turn that it did not take.
        let turns = sum(last, &["num_turns"])
            .saturating_sub(u64::from(matches!(answer, Err(Report::OutOfTurns))));
        Some(Ending { usage: Usage { turns, ..usage }, answer })
    }
}
