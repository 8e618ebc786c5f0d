//! Hermes Agent, with a model behind an OpenAI-compatible URL.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

const USAGE_FILE: &str = "usage.json";

pub struct Hermes;

impl Program for Hermes {
    fn name(&self) -> &'static str {
        "hermes"
    }

    /// From the `model` block of the user's `config.yaml`, as Hermes writes it.
    fn settings(&self) -> Settings {
        let home = first_set(&["HERMES_HOME"])
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".hermes")));
        let config = home
            .and_then(|home| crate::core::text::read_regular(&home.join("config.yaml")))
            .unwrap_or_default();
        let setting = |name: &str| {
            let after = config.lines().skip_while(|line| line.trim_end() != "model:").skip(1);
            let mut block =
                after.take_while(|line| line.is_empty() || line.starts_with([' ', '#']));
            let value = block.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(':'))?;
            let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
            crate::core::text::expand(value).ok().filter(|value| !value.is_empty())
        };
        let url = setting("base_url");
        let is_openrouter =
            url.as_ref().is_some_and(|url| url.starts_with("https://openrouter.ai/"));
        Settings {
            key_variables: &["OPENAI_API_KEY"],
            key: setting("api_key")
                .or_else(|| first_set(&["OPENROUTER_API_KEY"]).filter(|_| is_openrouter)),
            url,
            usual_url: None,
            model: setting("default"),
        }
    }

    fn prepare(
        &self,
        command: &mut Command,
        Start { access, home, prompt, .. }: Start<'_>,
    ) -> Result<String> {
        // JSON is YAML. Without a context length, it asks another host for one.
        let config = json!({ "model": {
            "provider": "custom",
            "default": access.model.as_ref().context("hermes has no model: give --model NAME")?,
            "base_url": access.url_with_version(),
            "api_key": "${MODEL_KEY}",
            "context_length": 128_000,
        }});
        std::fs::write(home.join("config.yaml"), config.to_string())?;
        command
            .arg("--usage-file")
            .arg(home.join(USAGE_FILE))
            .args(["-t", "terminal,file", &format!("--oneshot={prompt}")])
            .env("HERMES_HOME", home)
            .env("MODEL_KEY", access.key())
            .env("HERMES_DISABLE_LAZY_INSTALLS", "1")
            .env("TIRITH_ENABLED", "0");
        Ok(String::new())
    }

    fn follow(&self, _: &Value, _: &mut Printed) -> Vec<Report> {
        Vec::new()
    }

    /// It exits 0 after a failure too, with the error where the answer would be.
    fn conclude(&self, printed: &Printed, home: &Path) -> Option<Ending> {
        let used: Value =
            serde_json::from_str(&crate::core::text::read_regular(&home.join(USAGE_FILE))?).ok()?;
        let said = printed.text.trim();
        let answer = match (
            used["failed"] == true || said.starts_with("⚠️ No reply"),
            used["completed"] == false,
        ) {
            (false, false) => Ok(said.to_owned()),
            (false, true) => Err(Report::Failed("the model's answer was cut off".into())),
            (true, _) => Err(Report::Failed(if said.is_empty() {
                text(&used["failure"])
            } else {
                said.to_owned()
            })),
        };
        let cost = used["estimated_cost_usd"].as_f64().filter(|_| used["cost_status"] != "unknown");
        let input = sum(&used, &["input_tokens", "cache_read_tokens", "cache_write_tokens"]);
        let usage = Usage::of_tokens(input, sum(&used, &["output_tokens"]), cost);
        Some(Ending { usage: Usage { turns: sum(&used, &["api_calls"]), ..usage }, answer })
    }
}
