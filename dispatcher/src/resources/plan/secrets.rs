//! Reading a task's secrets.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::core::mask::Mask;
use crate::core::task::resolve_path;
use crate::core::text;
use subagent_runner::lock;

const LONGEST_SECRET: usize = 16 << 10;

/// Keeps the last mask, since the tasks of a batch mostly have the same secrets.
#[derive(Default)]
pub struct Secrets(Mutex<(Vec<String>, Mask)>);

impl Secrets {
    /// The mask for the values of `NAME=VALUE` entries.
    pub fn mask(&self, variables: &[String]) -> Result<Mask> {
        if variables.is_empty() {
            return Ok(Mask::default());
        }
        let mut last = lock(&self.0);
        if last.0 != variables {
            let values = variables.iter().filter_map(|variable| Some(variable.split_once('=')?.1));
            *last = (variables.to_vec(), Mask::new(values)?);
        }
        Ok(last.1.clone())
    }
}

/// `NAME=VALUE` for an entry of `secret`.
pub fn variable(entry: &str, cwd: &Path) -> Result<String> {
    let (name, given) =
        entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value)));
    let value = match given.map(|value| value.strip_prefix('@').ok_or(value)) {
        None => {
            std::env::var(name).ok().with_context(|| format!("the secret {name} is not set"))?
        }
        Some(Ok(file)) => {
            let value = text::read(&resolve_path(file.as_ref(), cwd));
            value
                .with_context(|| format!("the secret {name}"))?
                .trim_end_matches(['\r', '\n'])
                .to_owned()
        }
        Some(Err(value)) => value.to_owned(),
    };
    ensure!(
        value.len() <= LONGEST_SECRET,
        "the secret {name} is over {} KiB",
        LONGEST_SECRET >> 10
    );
    Ok(format!("{name}={value}"))
}
