//! The layers of defaults beneath a task.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::manifest;
use crate::core::task::{NetGrant, Site, Task};
use crate::core::tools::check_name;
use crate::engine::config::NamedTools;

/// What fills in a task's fields: the flags, and under them the configuration file. A manifest's
/// `[defaults]` go between these two.
#[derive(Clone, Default)]
pub struct Defaults {
    pub(super) flags: Task,
    pub(super) config: Task,
    tools: NamedTools,
    /// The directory in which the command was given.
    pub(super) caller: PathBuf,
    pub(super) site: Site,
}

impl Defaults {
    /// `config` is a TOML file with `[defaults]` and `[tool.NAME]` tables.
    pub fn new(mut flags: Task, config: Option<&Path>, site: Site) -> Result<Self> {
        let caller = std::env::current_dir().context("cannot tell the current directory")?;
        let file = config.map(|path| caller.join(path));
        let (config, by_name) = match config {
            Some(path) => manifest::read_config(path, &caller, site)?,
            None => (Task::default(), BTreeMap::new()),
        };
        // Among flags, order means nothing, so the whole network wins over a list of hosts.
        flags.allow_net.sort_by_key(|grant| matches!(grant, NetGrant::All(_)));
        flags.cwd = flags.cwd.map(|cwd| site.resolve(&cwd, &caller));
        let start = flags.cwd.clone().filter(|_| site == Site::Here);
        let flags = flags.anchored(start.as_deref().unwrap_or(&caller), site);
        Ok(Self { flags, config, tools: NamedTools { by_name, file }, caller, site })
    }

    /// The configuration's tools, and those of `NAME=SCRIPT` flags. No defaults apply to them: each
    /// has only the grants that its own table gives it.
    pub fn tools(&self, flags: &[String]) -> Result<NamedTools> {
        let mut tools = self.tools.clone();
        for flag in flags {
            let (name, script) = flag.split_once('=').context("--tool takes NAME=SCRIPT")?;
            check_name(name)?;
            let cwd = Some(self.caller.clone());
            tools.insert(name.into(), Task { script: Some(script.into()), cwd, ..Task::default() });
        }
        Ok(tools)
    }

    /// The files that hold the secrets among these defaults.
    pub(crate) fn secret_files(&self) -> Vec<PathBuf> {
        let config = self.tools.file.clone().filter(|_| self.config.spells_out_a_secret());
        self.apply(Task::default()).secret_files().chain(config).collect()
    }

    /// Gives every task these arguments, before its own.
    #[must_use]
    pub fn with_args(mut self, args: Vec<OsString>) -> Self {
        self.flags.args = args;
        self
    }

    /// Fills in a task that is in no manifest.
    pub fn apply(&self, task: Task) -> Task {
        task.over(&self.flags).over(&self.config)
    }

    /// The task for a script on the command line. The script is looked for in the task's `cwd`, and
    /// then where the caller's shell would have completed it.
    pub fn script(&self, script: &Path, rest: Task) -> Task {
        let task = self.apply(rest);
        let is_only_here =
            task.cwd.as_ref().is_some_and(|cwd| !cwd.join(script).exists()) && script.is_file();
        let script = if is_only_here { self.caller.join(script) } else { script.into() };
        Task { script: Some(script), ..task }
    }
}
