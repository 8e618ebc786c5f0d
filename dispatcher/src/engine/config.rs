//! What is the same for every task of a dispatcher, and is no field of a task.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::core::finish::{DEFAULT_ERROR_CHARS, OutputOptions};
use crate::core::task::{Secret, Task};
use crate::features::mcp_servers::McpConfig;
use crate::resources::secrets::Secrets;

/// How a [`crate::engine::dispatcher::Dispatcher`] is set up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// An executable of this same version that calls [`crate::become_runner_if_asked`].
    pub runner: PathBuf,
    /// The directory for logs and jobs, which tasks cannot read.
    pub state_dir: Option<PathBuf>,
    /// The most characters in an outcome's `error`. With 0, nothing of stderr is in it.
    pub error_chars: usize,
    /// Whether outcomes have `stats`.
    pub stats: bool,
    /// Whether healthy tasks get a log too.
    pub keep_logs: bool,
    /// Tasks that scripts can call as tools, by name.
    pub tools: NamedTools,
    /// The MCP servers whose tools scripts can be granted.
    pub mcp: McpConfig,
    /// More files that hold credentials, or commands that run without a sandbox. No task runs with a
    /// grant to write a directory that holds one. The files of `tools` and `mcp` need not be listed.
    pub guarded_files: Vec<PathBuf>,
    /// More absolute paths that tasks may not read. The state and the secrets of `tools` and `mcp`
    /// need not be listed.
    pub private_files: Vec<PathBuf>,
    /// How many levels of tasks `spawn` may make.
    pub max_depth: u32,
    /// How many model subagents run at once. Others wait.
    pub max_agents: usize,
    /// How long a warm Python waits for another task. With zero, every task starts cold.
    pub keep_warm: Duration,
    /// Makes this process a subreaper, which kills what a dead runner leaves behind. Only for a
    /// program that starts no children in other sessions itself, since it would kill those too.
    pub adopt_orphans: bool,
    pub(crate) secrets: Arc<Secrets>,
}

impl Config {
    /// The defaults, with the state directory that the environment names.
    pub fn new(runner: impl Into<PathBuf>) -> Self {
        let named = |name| std::env::var_os(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let states =
            || named("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let state_dir =
            named("DISPATCHER_STATE_DIR").or_else(|| Some(states()?.join("dispatcher")));
        Self {
            runner: runner.into(),
            state_dir: state_dir.and_then(|directory| std::path::absolute(directory).ok()),
            error_chars: DEFAULT_ERROR_CHARS,
            stats: false,
            keep_logs: false,
            tools: NamedTools::default(),
            mcp: McpConfig::default(),
            guarded_files: Vec::new(),
            private_files: Vec::new(),
            max_depth: 1,
            max_agents: 3,
            keep_warm: Duration::from_secs(300),
            adopt_orphans: false,
            secrets: Arc::default(),
        }
    }

    /// Reads those of a task's secrets that come from this process's descriptors, such as
    /// `@/dev/stdin`, for a process that is about to close them.
    pub fn read_secrets_ahead(&self, task: &Task) -> anyhow::Result<()> {
        task.secret_files().try_for_each(|file| self.secrets.read_ahead(file))
    }

    pub(crate) fn output_options(&self) -> OutputOptions {
        OutputOptions {
            error_chars: self.error_chars,
            stats: self.stats,
            keep_logs: self.keep_logs,
        }
    }

    /// All that tasks may not read.
    pub(super) fn all_private_files(&self) -> Vec<PathBuf> {
        let mut files = self.private_files.clone();
        files.extend(self.state_dir.clone());
        files.extend(self.tools.values().flat_map(Task::secret_files));
        if self.tools.secrets().next().is_some() {
            files.extend(self.tools.file.clone());
        }
        files.extend(self.mcp.private_files());
        files
    }

    /// All the files whose directories tasks may not write.
    pub(super) fn all_guarded_files(&self) -> Vec<PathBuf> {
        let mut files = self.guarded_files.clone();
        files.extend(self.tools.values().flat_map(Task::secret_files));
        if self.tools.secrets().any(|secret| secret.is_literal()) {
            files.extend(self.tools.file.clone());
        }
        files.extend(self.mcp.files());
        files
    }
}

/// Tasks that scripts can call as tools. It is used as a map from their names.
#[derive(Clone, Debug, Default)]
pub struct NamedTools {
    pub(crate) by_name: BTreeMap<String, Task>,
    /// The file that defines them, which may spell out their secrets.
    pub(crate) file: Option<PathBuf>,
}

impl NamedTools {
    fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.values().flat_map(|tool| &tool.secret).map(|entry| Secret::parse(entry))
    }
}

impl From<BTreeMap<String, Task>> for NamedTools {
    fn from(by_name: BTreeMap<String, Task>) -> Self {
        Self { by_name, file: None }
    }
}

impl Deref for NamedTools {
    type Target = BTreeMap<String, Task>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl DerefMut for NamedTools {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.by_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_that_defines_tools_is_protected_by_what_it_holds() {
        let file = PathBuf::from("/etc/tools.toml");
        for (secret, is_private, is_guarded) in
            [(None, false, false), (Some("KEY"), true, false), (Some("KEY=decoy"), true, true)]
        {
            let tool =
                Task { secret: secret.into_iter().map(Into::into).collect(), ..Task::default() };
            let mut config = Config::new("runner");
            config.tools =
                NamedTools { by_name: [("a".into(), tool)].into(), file: Some(file.clone()) };
            assert_eq!(config.all_private_files().contains(&file), is_private, "{secret:?}");
            assert_eq!(config.all_guarded_files().contains(&file), is_guarded, "{secret:?}");
        }
    }
}
