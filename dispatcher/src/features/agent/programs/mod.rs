//! Installed agent programs, one to a file. Each gets a new home in the task's `TMPDIR`, so it
//! loads none of the user's hooks and servers, and can change none of their settings. Its own
//! sandbox and approvals are off: ours holds it.

mod claude;
mod codex;
mod gemini;
mod hermes;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subagent_runner::sandbox::Destination;

use super::messages::Report;
use super::model::{first_set, parse_url};
use crate::core::budget::Usage;
use crate::core::task::{GoalOptions, With};

pub trait Program {
    /// What the user's environment says of the model. It runs outside the sandbox.
    fn settings(&self) -> Settings;
    /// Adds arguments and variables, writes the configuration, and returns the text for stdin.
    fn prepare(&self, command: &mut Command, start: Start<'_>) -> Result<String>;
    /// Takes in one line of JSON that it printed.
    fn follow(&self, event: &Value, printed: &mut Printed) -> Vec<Report>;
    /// `None` until it has finished.
    fn conclude(&self, printed: &Printed, home: &Path) -> Option<Ending>;
}

#[derive(Default)]
pub struct Settings {
    /// The variables that may hold the key.
    pub key_variables: &'static [&'static str],
    pub key: Option<String>,
    pub url: Option<String>,
    pub usual_url: Option<&'static str>,
    pub model: Option<String>,
}

/// The program and its model.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProgramConfig {
    with: With,
    /// It is only a name until the planner has found the program.
    pub path: PathBuf,
    pub key: Option<String>,
    url: String,
    model: Option<String>,
}

pub struct Start<'a> {
    pub access: &'a ProgramConfig,
    pub home: &'a Path,
    pub max_turns: u64,
    pub prompt: String,
}

#[derive(Default)]
pub struct Printed {
    /// The start of stdout.
    pub text: String,
    /// The last JSON document.
    pub last: Value,
    /// The latest message from the model, and the latest error.
    pub message: String,
    pub error: String,
    /// The turns that ended in calls.
    pub turns: u64,
    pub is_calling: bool,
}

impl Printed {
    /// A turn's calls are all announced before the first result.
    fn begin_calls(&mut self) {
        self.turns += u64::from(!std::mem::replace(&mut self.is_calling, true));
    }
}

pub struct Ending {
    pub usage: Usage,
    pub answer: Result<String, Report>,
}

fn program(with: With) -> &'static dyn Program {
    match with {
        With::Claude => &claude::Claude,
        With::Codex => &codex::Codex,
        With::Gemini => &gemini::Gemini,
        With::Hermes => &hermes::Hermes,
    }
}

impl ProgramConfig {
    pub fn new(with: With, options: &GoalOptions) -> Result<Self> {
        let name = with.program_name();
        let settings = program(with).settings();
        let chosen = options.base_url.clone().or(settings.url.clone());
        // A key from the program's own configuration is for the URL beside it.
        let own_key = settings.key.filter(|_| chosen == settings.url);
        let key = own_key.or_else(|| first_set(settings.key_variables));
        let url = chosen.as_deref().or(settings.usual_url);
        let url = url.with_context(|| {
            format!("{name} has no model: give --model NAME and --base-url URL")
        })?;
        ensure!(
            key.is_some() || chosen.is_some(),
            "there is no key for {name}: set {}",
            settings.key_variables[0]
        );
        let model = options
            .model
            .as_deref()
            .map(super::model::without_provider)
            .map(str::to_owned)
            .or(settings.model);
        parse_url(url)?;
        Ok(Self { with, path: name.into(), key, url: url.trim_end_matches('/').to_owned(), model })
    }

    #[must_use]
    pub fn found_at(&self, path: &Path) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub fn name(&self) -> &'static str {
        self.with.program_name()
    }

    pub fn program(&self) -> &'static dyn Program {
        program(self.with)
    }

    /// The model's host.
    pub fn host(&self) -> Result<Destination> {
        let url = parse_url(&self.url)?;
        let (host, port) =
            url.host_str().zip(url.port_or_known_default()).context("`base_url` has no host")?;
        format!("{host}:{port}").parse().map_err(|why| anyhow::anyhow!("`base_url`: {why}"))
    }

    fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("none")
    }

    /// The URL for a client that adds `version` itself.
    fn url_without(&self, version: &str) -> &str {
        self.url.strip_suffix(version).unwrap_or(&self.url)
    }

    /// The URL for a client of OpenAI's API.
    fn url_with_version(&self) -> String {
        let is_bare = self.url.matches('/').count() == 2;
        [self.url.as_str(), if is_bare { "/v1" } else { "" }].concat()
    }

    fn model_option(&self) -> Option<String> {
        self.model.as_ref().map(|model| format!("--model={model}"))
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The sum of the counts in `of` that have these names.
fn sum(of: &Value, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| of[name].as_u64()).fold(0, u64::saturating_add)
}
