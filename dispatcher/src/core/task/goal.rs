//! What is particular to a task with a `goal`.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Read, Span, Task};

/// What a model subagent may call unless its task says otherwise. None adds to the task's grants.
pub const GOAL_TOOLS: [&str; 3] = ["read_file", "search", "run"];
pub const GOAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const GOAL_IDLE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A goal and its context together. No model could use more.
const MOST_GOAL_BYTES: usize = 2 << 20;

/// Whether a model subagent may hand work on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Does the work itself
    #[default]
    Leaf,
    /// May spawn subagents, within --max-depth
    Orchestrator,
}

/// An installed agent program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum With {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// Hermes Agent
    Hermes,
}

/// Text, or any other JSON as its text.
pub fn context<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let json = Option::<crate::core::json::Json>::deserialize(deserializer)?;
    Ok(json
        .map(|json| serde_json::from_str(json.as_str()).unwrap_or_else(|_| json.as_str().into())))
}

pub fn text_or_file(text: &str) -> Result<String, String> {
    match text.strip_prefix('@') {
        Some(file) => crate::core::text::read(file.as_ref()).map_err(|why| format!("{why:#}")),
        None => Ok(text.to_owned()),
    }
}

impl Task {
    pub(super) fn check_goal(&self, goal: &str) -> Result<(), String> {
        if goal.trim().is_empty() {
            return Err("`goal` is empty".into());
        }
        if goal.len() + self.context.as_ref().map_or(0, String::len) > MOST_GOAL_BYTES {
            return Err(format!(
                "`goal` and `context` are over {} MiB; let it read a file",
                MOST_GOAL_BYTES >> 20
            ));
        }
        if self.model.is_none() && self.with.is_none() {
            return Err("no model is configured: give --model PROVIDER/NAME, such as openai/gpt-5, or --with AGENT".into());
        }
        Ok(())
    }

    /// A URL is for one provider's key, so defaults for another provider or program lose theirs.
    pub(super) fn without_model_for(&self, stronger: &Self) -> Option<Self> {
        let provider = |task: &Self| Some(task.model.as_ref()?.split('/').next()?.to_lowercase());
        let differs = match stronger.with {
            Some(_) => stronger.with != self.with,
            None => {
                self.with.is_none()
                    && provider(stronger).is_some_and(|own| Some(own) != provider(self))
            }
        };
        (self.model.is_some() && differs).then(|| Self {
            model: None,
            base_url: None,
            ..self.clone()
        })
    }

    /// Fills in the defaults that differ for a goal, and drops what only a script can use.
    pub(crate) fn with_goal_defaults(mut self) -> Self {
        self.timeout.get_or_insert(Span(GOAL_TIMEOUT));
        self.read.get_or_insert(Read::Workspace);
        // Hermes prints nothing until it has finished.
        if self.with != Some(With::Hermes) {
            self.idle_timeout.get_or_insert(Span(GOAL_IDLE_TIMEOUT));
        }
        if self.allow_tool.is_empty()
            && !self.origin.as_ref().is_some_and(crate::resources::plan::Origin::is_bound)
        {
            self.allow_tool = GOAL_TOOLS.map(String::from).into();
        }
        Self { adapter: None, args: Vec::new(), ..self }
    }

    pub(crate) fn max_turns(&self) -> u64 {
        self.max_turns.map_or(50, |turns| turns.get())
    }

    pub(crate) fn max_tokens(&self) -> u64 {
        self.max_tokens.map_or(u64::MAX, |tokens| tokens.get())
    }

    pub(crate) fn max_summary(&self) -> usize {
        self.max_summary.map_or(2000, |characters| characters.get())
    }
}
