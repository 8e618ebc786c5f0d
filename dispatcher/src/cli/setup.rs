//! The options of every command that runs tasks, and the configuration that they make.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{PathBuf, absolute};

use clap::Args;
use subagent_dispatcher::source::Defaults;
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
    /// Keep a log of the tasks that are ok, too
    #[arg(long, help_heading = "Output")]
    keep_logs: bool,
}

impl Setup {
    pub fn config(&self, defaults: &Defaults) -> anyhow::Result<Config> {
        let mut config = super::config();
        (config.error_chars, config.stats, config.keep_logs) =
            (self.error_chars, self.stats, self.keep_logs);
        config.max_agents = self.max_agents.get();
        (config.tools, config.max_depth) = (defaults.tools(&self.tool)?, self.max_depth.into());
        if let Some(time) =
            std::env::var("DISPATCHER_KEEP_WARM").ok().filter(|time| !time.is_empty())
        {
            config.keep_warm = time
                .parse::<Span>()
                .map_err(|why| anyhow::anyhow!("DISPATCHER_KEEP_WARM: {why}"))?
                .0;
        }
        // A tool's secret may be written in the configuration itself.
        let secrets: Vec<&String> = config.tools.values().flat_map(|tool| &tool.secret).collect();
        if let Some(file) = self.config.as_ref().filter(|_| !secrets.is_empty()) {
            let is_written =
                secrets.iter().any(|entry| entry.contains('=') && !entry.contains("=@"));
            config.private_files.push(absolute(file)?);
            config.guarded_files.extend(is_written.then(|| absolute(file)).transpose()?);
        }
        if let Some(file) = &self.mcp_config {
            config.mcp = McpConfig::read(file)?;
            config.guarded_files.push(absolute(file)?);
            // Hiding a file in a project would make `grep -r` and `git diff` there `denied`.
            config
                .private_files
                .extend(config.mcp.may_hold_secrets.then(|| absolute(file)).transpose()?);
        }
        Ok(config)
    }

    pub fn defaults(&self, site: Site) -> anyhow::Result<Defaults> {
        let config = self.config.as_ref().filter(|config| !config.is_empty());
        Defaults::new(self.task.clone(), config.map(AsRef::as_ref), site)
    }
}
