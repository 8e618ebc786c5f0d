//! Hermes Agent, with a model behind an OpenAI-compatible URL.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use yaml_rust2::{Yaml, YamlLoader};

use super::{Ending, Printed, Program, Report, Settings, Start, Usage, first_set, sum, text};

const USAGE_FILE: &str = "usage.json";

pub struct Hermes;

impl Program for Hermes {
    /// Reads the `model` block of the user's `config.yaml`.
    fn settings(&self) -> Settings {
        let home = first_set(&["HERMES_HOME"])
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".hermes")));
        let config =
            home.and_then(|home| crate::core::text::read_regular(&home.join("config.yaml")));
        let config = parse_config(&config.unwrap_or_default());
        let url = model_setting(&config, "base_url");
        let mut key = model_setting(&config, "api_key");
        let is_openrouter =
            url.as_ref().is_some_and(|url| url.starts_with("https://openrouter.ai/"));
        if key.is_none() && is_openrouter {
            key = first_set(&["OPENROUTER_API_KEY"]);
        }
        Settings {
            key_variables: &["OPENAI_API_KEY"],
            key,
            url,
            usual_url: None,
            model: model_setting(&config, "default"),
        }
    }

    fn prepare(&self, command: &mut Command, start: Start<'_>) -> Result<String> {
        let Start { access, home, prompt, .. } = start;
        // JSON is valid YAML. Without `context_length`, Hermes would ask another host for it.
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

    /// Hermes exits 0 even after a failure, and prints the error in place of the answer. Its usage
    /// file tells the two apart.
    fn conclude(&self, printed: &Printed, home: &Path) -> Option<Ending> {
        let used = crate::core::text::read_regular(&home.join(USAGE_FILE))?;
        let used: Value = serde_json::from_str(&used).ok()?;
        let stdout = printed.text.trim();
        let answer = if used["failed"] == true || stdout.starts_with("⚠️ No reply") {
            let cause = if stdout.is_empty() { text(&used["failure"]) } else { stdout.to_owned() };
            Err(Report::Failed(cause))
        } else if used["completed"] == false {
            Err(Report::Failed("the model's answer was cut off".into()))
        } else {
            Ok(stdout.to_owned())
        };
        let cost = used["estimated_cost_usd"].as_f64().filter(|_| used["cost_status"] != "unknown");
        let input = sum(&used, &["input_tokens", "cache_read_tokens", "cache_write_tokens"]);
        let usage = Usage::of_tokens(input, sum(&used, &["output_tokens"]), cost);
        Some(Ending { usage: Usage { turns: sum(&used, &["api_calls"]), ..usage }, answer })
    }
}

/// A file that is empty or is not valid YAML has no settings.
fn parse_config(text: &str) -> Yaml {
    let documents = YamlLoader::load_from_str(text).unwrap_or_default();
    documents.into_iter().next().unwrap_or(Yaml::Null)
}

/// The value of `model.NAME`, with each `${VARIABLE}` replaced. `None` if it is missing or empty.
fn model_setting(config: &Yaml, name: &str) -> Option<String> {
    let value = match &config["model"][name] {
        Yaml::String(value) | Yaml::Real(value) => crate::core::text::expand(value).ok()?,
        Yaml::Integer(value) => value.to_string(),
        _ => return None,
    };
    (!value.is_empty()).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_from_the_model_block() {
        for (yaml, value) in [
            ("model:\n  default: small # cheap\n", Some("small")),
            ("model: # mine\n  default: 'a #b'\n", Some("a #b")),
            ("model: {default: small}", Some("small")),
            ("model:\n  fallback:\n    default: other\n  default: small\n", Some("small")),
            ("model:\n  default: 4.10\n", Some("4.10")),
            ("model:\n  default: ${NEVER_SET_BY_ANYONE:-small}\n", Some("small")),
            ("model:\n  default: ${NEVER_SET_BY_ANYONE}\n", None),
            ("model:\n  default: ''\n", None),
            ("model:\n  default: null\n", None),
            ("model: small\nother:\n  default: large\n", None),
            ("model: [", None),
            ("", None),
        ] {
            assert_eq!(model_setting(&parse_config(yaml), "default").as_deref(), value, "{yaml}");
        }
    }
}
