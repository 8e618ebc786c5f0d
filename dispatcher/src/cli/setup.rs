//! The options of every command that runs tasks, and the configuration that they make.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;
use subagent_dispatcher::source::Defaults;
use subagent_dispatcher::state::State;
use subagent_dispatcher::{Config, McpConfig, Site, Span, Task};

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Setup {
    /// A TOML file with [defaults] for every task, [model], and [tool.NAME] tables
    #[arg(long, value_name = "FILE", env = "DISPATCHER_CONFIG", hide_env_values = true)]
    config: Option<OsString>,
    #[command(flatten)]
    task: Task,
    /// Define a tool that runs SCRIPT, for --allow-tool to grant
    #[arg(long, value_name = "NAME=SCRIPT", help_heading = "Tools")]
    tool: Vec<String>,
    /// A JSON file with mcpServers, whose tools --allow-tool SERVER.TOOL can grant
    #[arg(long, value_name = "FILE", help_heading = "Tools")]
    mcp_config: Option<PathBuf>,
    /// How many levels of tasks `spawn` may make
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Tools")]
    max_depth: u16,
    /// Model subagents at once; the rest wait
    #[arg(long, value_name = "N", default_value = "3", help_heading = "Models")]
    max_agents: NonZeroUsize,
    /// Add CPU time, peak memory, bytes printed and calls to each outcome
    #[arg(long, help_heading = "Output")]
    stats: bool,
    /// Most characters in an error; 0 keeps the script's stderr out of it
    #[arg(long, value_name = "N", default_value_t = 200, help_heading = "Output")]
    error_chars: usize,
    /// Keep a log of the tasks that are healthy, too
    #[arg(long, help_heading = "Output")]
    keep_logs: bool,
}

impl Setup {
    pub fn config(&self, defaults: &Defaults) -> anyhow::Result<Config> {
        State::check_settings()?;
        let mut config = super::config();
        config.error_chars = self.error_chars;
        config.stats = self.stats;
        config.keep_logs = self.keep_logs;
        config.max_agents = self.max_agents.get();
        config.max_depth = self.max_depth.into();
        config.tools = defaults.tools(&self.tool)?;
        if let Some(file) = &self.mcp_config {
            config.mcp = McpConfig::read(file)?;
        }
        if let Ok(time) = std::env::var("DISPATCHER_KEEP_WARM")
            && !time.is_empty()
        {
            let time: Span = time.parse().map_err(|why| anyhow!("DISPATCHER_KEEP_WARM: {why}"))?;
            config.keep_warm = time.0;
        }
        Ok(config)
    }

    pub fn defaults(&self, site: Site) -> anyhow::Result<Defaults> {
        let config = self.config.as_ref().filter(|config| !config.is_empty());
        Defaults::new(self.task.clone(), config.map(AsRef::as_ref), site)
    }
}
