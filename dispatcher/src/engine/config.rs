//! What is the same for every task of a dispatcher, and is no field of a task.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::core::outcome::ERROR_CHARS;
use crate::core::task::Task;
use crate::features::tools::McpConfig;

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
    /// Whether tasks that are `ok` get a log too.
    pub keep_logs: bool,
    /// Tasks that scripts can call as tools, by name.
    pub tools: BTreeMap<String, Task>,
    /// The MCP servers whose tools scripts can be granted.
    pub mcp: McpConfig,
    /// If set, logs and jobs are kept as this directory's, and no others can be reached.
    pub workspace: Option<PathBuf>,
    /// Files that hold credentials, or commands that run unsandboxed. No task runs with a grant to
    /// write a directory that holds one.
    pub guarded_files: Vec<PathBuf>,
    /// Absolute paths that tasks may not read, besides the state and the tools' secret files.
    pub private_files: Vec<PathBuf>,
    /// How many levels of tasks `spawn` may make.
    pub max_depth: u32,
    /// How many model subagents run at once. Others wait their turn.
    pub max_agents: usize,
    /// How long a warm Python waits for another task. With zero, every task starts cold.
    pub keep_warm: Duration,
    /// Makes this process a subreaper, which kills what a dead runner leaves behind. Only for a
    /// program that starts no children in other sessions itself, since it would kill those too.
    pub adopt_orphans: bool,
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
            error_chars: ERROR_CHARS,
            stats: false,
            keep_logs: false,
            tools: BTreeMap::new(),
            mcp: McpConfig::default(),
            workspace: None,
            guarded_files: Vec::new(),
            private_files: Vec::new(),
            max_depth: 1,
            max_agents: 3,
            keep_warm: Duration::from_secs(300),
            adopt_orphans: false,
        }
    }
}
