//! Gemini CLI.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

pub struct Gemini;

impl Program for Gemini {
    fn settings(&self) -> Settings {
        Settings {
            key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            url: first_set(&["GOOGLE_GEMINI_BASE_URL"]),
            usual_url: Some("https://generativelanguage.googleapis.com"),
            ..Settings::default()
        }
    }

    fn prepare(&self, command: &mut Command, start: Start<'_>) -> Result<String> {
        let Start { access, home, max_turns, prompt } = start;
        let settings = json!({
            "security": {
                "auth": { "selectedType": "gemini-api-key" },
                "environmentVariableRedaction": { "enabled": true },
            },
            "privacy": { "usageStatisticsEnabled": false },
            "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
            "advanced": { "ignoreLocalEnv": true },
            "hooksConfig": { "enabled": false },
            "model": { "maxSessionTurns": max_turns },
        });
        std::fs::create_dir(home.join(".gemini"))?;
        std::fs::write(home.join(".gemini/settings.json"), settings.to_string())?;
        // --skip-trust is used instead of the variable that trusts a workspace, because that would
        // also run commands from the project's settings.
        command
            .args(["--output-format", "stream-json", "--skip-trust", "--approval-mode", "yolo"])
            .args(access.model_option())
            .env("GEMINI_CLI_HOME", home)
            .env("GEMINI_API_KEY", access.key())
            .env("GOOGLE_GEMINI_BASE_URL", access.url_without("/v1beta"))
            .env("GEMINI_CLI_NO_RELAUNCH", "true");
        Ok(escape_file_mentions(&prompt))
    }

    fn follow(&self, event: &Value, printed: &mut Printed) -> Vec<Report> {
        match event["type"].as_str().unwrap_or_default() {
            "tool_use" => {
                printed.begin_calls();
                return vec![Report::Called(text(&event["tool_name"]))];
            }
            "tool_result" => {
                printed.message.clear();
                printed.is_calling = false;
            }
            "message" if event["role"] == "assistant" => {
                printed.message += &text(&event["content"])
            }
            "error" => printed.error = text(&event["message"]),
            _ => {}
        }
        Vec::new()
    }

    fn conclude(&self, printed: &Printed, _: &Path) -> Option<Ending> {
        let last = &printed.last;
        if last["type"] != "result" {
            return None;
        }
        let answer = if last["status"] == "success" {
            Ok(printed.message.clone())
        } else if last["error"]["type"] == "FatalTurnLimitedError" {
            Err(Report::OutOfTurns)
        } else {
            let cause = last["error"]["message"].as_str().unwrap_or(&printed.error);
            Err(Report::Failed(cause.to_owned()))
        };
        // The answer took one more turn than those that ended in tool calls.
        let turns = printed.turns + u64::from(answer.is_ok());
        let stats = &last["stats"];
        let usage =
            Usage::of_tokens(sum(stats, &["input_tokens"]), sum(stats, &["output_tokens"]), None);
        Some(Ending { usage: Usage { turns, ..usage }, answer })
    }
}

/// Gemini CLI replaces `@file` in a prompt with the file's contents, unless it is written `\@file`.
fn escape_file_mentions(prompt: &str) -> String {
    let mut escaped = String::with_capacity(prompt.len());
    for word in prompt.split_inclusive(char::is_whitespace) {
        if word.starts_with('@') {
            escaped.push('\\');
        }
        escaped.push_str(word);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_that_starts_with_an_at_sign_is_escaped() {
        for (prompt, escaped) in [("@a and\n@b", "\\@a and\n\\@b"), ("me@host", "me@host")] {
            assert_eq!(escape_file_mentions(prompt), escaped);
        }
    }
}
