//! Gemini CLI.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

pub struct Gemini;

impl Program for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn settings(&self) -> Settings {
        Settings {
            key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            url: first_set(&["GOOGLE_GEMINI_BASE_URL"]),
            usual_url: Some("https://generativelanguage.googleapis.com"),
            ..Settings::default()
        }
    }

    fn prepare(
        &self,
        command: &mut Command,
        Start { access, home, max_turns, prompt }: Start<'_>,
    ) -> Result<String> {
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
        // The variable that trusts a workspace would also run commands from the project's settings.
        command
            .args(["--output-format", "stream-json", "--skip-trust", "--approval-mode", "yolo"])
            .args(access.model_option())
            .env("GEMINI_CLI_HOME", home)
            .env("GEMINI_API_KEY", access.key())
            .env("GOOGLE_GEMINI_BASE_URL", access.url_without("/v1beta"))
            .env("GEMINI_CLI_NO_RELAUNCH", "true");
        // It would put the file's contents in place of `@file`.
        let words = prompt.split_inclusive(char::is_whitespace);
        Ok(words.flat_map(|word| [if word.starts_with('@') { "\\" } else { "" }, word]).collect())
    }

    fn follow(&self, event: &Value, printed: &mut Printed) -> Vec<Report> {
        match event["type"].as_str().unwrap_or_default() {
            "tool_use" => {
                printed.begin_calls();
                return vec![Report::Called(text(&event["tool_name"]))];
            }
            "tool_result" => (printed.message, printed.is_calling) = (String::new(), false),
            "message" if event["role"] == "assistant" => {
                printed.message += &text(&event["content"])
            }
            "error" => printed.error = text(&event["message"]),
            _ => {}
        }
        Vec::new()
    }

    fn conclude(
        &self,
        Printed { last, message, error, turns, .. }: &Printed,
        _: &Path,
    ) -> Option<Ending> {
        let stats = Some(&last["stats"]).filter(|_| last["type"] == "result")?;
        let answer = match last["error"]["message"].as_str() {
            _ if last["status"] == "success" => Ok(message.clone()),
            _ if last["error"]["type"] == "FatalTurnLimitedError" => Err(Report::OutOfTurns),
            why => Err(Report::Failed(why.unwrap_or(error).to_owned())),
        };
        let usage =
            Usage::of_tokens(sum(stats, &["input_tokens"]), sum(stats, &["output_tokens"]), None);
        Some(Ending { usage: Usage { turns: turns + u64::from(answer.is_ok()), ..usage }, answer })
    }
}
