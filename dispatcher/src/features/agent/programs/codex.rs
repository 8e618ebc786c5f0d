//! Codex.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

/// The start of `config.toml`, up to the URL. It defines a provider because the built-in one would
/// use a WebSocket. Plugins are off because they would contact other hosts.
const CONFIG: &str = r#"approval_policy = "never"
model_provider = "dispatcher"
check_for_update_on_startup = false
project_doc_max_bytes = 0
shell_environment_policy.exclude = ["CODEX_API_KEY"]
analytics.enabled = false
features = { plugins = false, hooks = false }

[model_providers.dispatcher]
name = "dispatcher"
env_key = "CODEX_API_KEY"
base_url = "#;

pub struct Codex;

impl Program for Codex {
    fn settings(&self) -> Settings {
        Settings {
            key_variables: &["OPENAI_API_KEY", "CODEX_API_KEY"],
            key: first_set(&["CODEX_API_KEY"]),
            url: first_set(&["OPENAI_BASE_URL"]),
            usual_url: Some("https://api.openai.com/v1"),
            ..Settings::default()
        }
    }

    fn prepare(&self, command: &mut Command, start: Start<'_>) -> Result<String> {
        let Start { access, home, prompt, .. } = start;
        // A string that is quoted for JSON is also valid in TOML.
        let quoted_url = Value::from(access.url_with_version());
        std::fs::write(home.join("config.toml"), format!("{CONFIG}{quoted_url}\n"))?;
        command
            .args(["exec", "--json", "--skip-git-repo-check", "--ephemeral"])
            .args(["--sandbox", "danger-full-access"])
            .args(access.model_option())
            .env("CODEX_HOME", home)
            .env("CODEX_API_KEY", access.key());
        Ok(prompt)
    }

    fn follow(&self, event: &Value, printed: &mut Printed) -> Vec<Report> {
        if event["type"] != "item.completed" {
            return Vec::new();
        }
        let item = &event["item"];
        match item["type"].as_str() {
            None | Some("error" | "reasoning" | "todo_list") => Vec::new(),
            Some("agent_message") => {
                printed.message = text(&item["text"]);
                Vec::new()
            }
            // Codex does not report its requests to the model, so each tool call counts as a turn.
            Some(tool) => {
                printed.turns += 1;
                printed.message.clear();
                vec![Report::Called(tool.to_owned())]
            }
        }
    }

    fn conclude(&self, printed: &Printed, _: &Path) -> Option<Ending> {
        let Printed { last, message, turns, .. } = printed;
        let answer = match last["type"].as_str()? {
            "turn.completed" => Ok(message.clone()),
            "turn.failed" => Err(Report::Failed(text(&last["error"]["message"]))),
            _ => return None,
        };
        let used = &last["usage"];
        let usage =
            Usage::of_tokens(sum(used, &["input_tokens"]), sum(used, &["output_tokens"]), None);
        Some(Ending { usage: Usage { turns: turns + 1, ..usage }, answer })
    }
}
