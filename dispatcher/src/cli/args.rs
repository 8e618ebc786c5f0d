//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use globset::Glob;
use subagent_dispatcher::report::{Destination, View};
use subagent_dispatcher::source::Defaults;
use subagent_dispatcher::{Config, Language, McpConfig, Span, Task};

const EXAMPLES: &str = "\
Examples:
  dispatcher run check.py --warn 80
  dispatcher run --adapter exit --allow-net=db:5432 pg_isready -h db
  dispatcher batch checks.toml --only-problems --output prometheus=checks.prom

Exit codes: 0 healthy, 1 warning, 2 critical or failed, 3 unknown or bad usage.";

/// Run scripts as sandboxed subagents, and get one line of JSON from each.
#[derive(Parser)]
#[command(name = "dispatcher", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one task, and print one line
    Run(Box<Run>),
    /// Run many tasks, and print a line for each
    Batch(Box<Batch>),
    /// Hand one goal to a model subagent, and print one line
    Agent(Box<Agent>),
    /// Serve a parent agent: JSON-RPC on stdin and stdout
    Serve(Box<Serve>),
    /// Serve an agent over the Model Context Protocol, on stdin and stdout
    Mcp(Box<Serve>),
    /// Turn outcome lines into another format
    Report {
        /// Files of outcome lines [default: stdin]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// List background jobs
    Jobs,
    /// Wait for a job, print its outcomes, and exit as its command would have
    Wait {
        /// What --background printed
        job: String,
        #[command(flatten)]
        output: Output,
    },
    /// Cancel a job, or one of its tasks
    Stop {
        /// What --background printed
        job: String,
        /// The id of the task
        id: Option<String>,
    },
    /// Print the head and tail of what a task printed
    Logs {
        /// The `log` of an outcome
        log: String,
        /// Print only this part, without a heading
        #[arg(long, ignore_case = true)]
        part: Option<Part>,
    },
    /// Show which guarantees this machine enforces, and by what
    Doctor,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Stdout,
    Stderr,
    /// A result that was larger than max_result
    Result,
}

#[derive(Args)]
pub struct Run {
    /// A path or a program on PATH, and then its arguments
    #[arg(value_name = "SCRIPT", trailing_var_arg = true, required_unless_present = "code")]
    words: Vec<OsString>,
    /// Run this Python code in place of a script
    #[arg(long, value_name = "CODE", group = "code", allow_hyphen_values = true)]
    python: Option<String>,
    /// Run this shell code in place of a script
    #[arg(long, value_name = "CODE", group = "code", allow_hyphen_values = true)]
    sh: Option<String>,
    /// Run this JavaScript in place of a script
    #[arg(long, value_name = "CODE", group = "code", allow_hyphen_values = true)]
    node: Option<String>,
    /// Name the outcome [default: the script's stem]
    #[arg(long)]
    id: Option<String>,
    /// Give the script this stdin in place of the input line
    #[arg(long, conflicts_with = "input")]
    pub stdin: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Agent {
    /// What the subagent is to do, or - to read that from stdin
    pub goal: String,
    /// Name the outcome [default: goal]
    #[arg(long)]
    pub id: Option<String>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Batch {
    /// A script, a directory of scripts, a .toml, .json or .jsonl manifest, or - for JSON Lines on stdin
    #[arg(value_name = "SOURCE", required = true)]
    pub sources: Vec<PathBuf>,
    /// Arguments for every task, before its own
    #[arg(value_name = "ARG", last = true)]
    pub args: Vec<OsString>,
    /// Tasks at once [default: the larger of 8 and the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Print outcomes as they come, not in the order of the tasks
    #[arg(long)]
    pub unordered: bool,
    /// Run each task once for each line of FILE, with the line as its last argument
    #[arg(long, value_name = "FILE")]
    pub each: Option<PathBuf>,
    /// Run only the tasks whose ids match
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<Glob>,
    /// Cancel the rest at the first outcome that is not healthy
    #[arg(long)]
    pub fail_fast: bool,
    /// Cancel the rest this long after the start
    #[arg(long, value_name = "TIME")]
    pub deadline: Option<Span>,
    /// Record outcomes under NAME, and skip the tasks that were healthy before
    #[arg(long, value_name = "NAME")]
    pub resume: Option<String>,
    /// Run again the tasks that were running when an earlier run died
    #[arg(long, requires = "resume")]
    pub retry_unknown: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Serve {
    /// Tasks at once [default: the larger of 8 and the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// The longest timeout that a task may ask for
    #[arg(long, value_name = "TIME", default_value = "30m")]
    pub max_timeout: Span,
    #[command(flatten)]
    pub setup: Setup,
}

/// The options of `run` and `batch`.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Common {
    /// Run nothing, and exit 3, while another run holds the lock NAME
    #[arg(long, value_name = "NAME")]
    pub lock: Option<String>,
    /// Print a job's name and return; see jobs, wait and stop
    #[arg(long)]
    pub background: bool,
    /// Print each task's command, limits and grants, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub output: Output,
}

/// The options of every command that runs tasks.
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

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Output {
    #[command(flatten)]
    pub view: View,
    /// Also write all outcomes to a file, atomically; may repeat
    #[arg(long = "output", value_name = "FORMAT=FILE", help_heading = "Output")]
    pub files: Vec<Destination>,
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
        let mut secrets = config.tools.values().flat_map(|tool| &tool.secret).peekable();
        let (has_any, has_literal) = (
            secrets.peek().is_some(),
            secrets.any(|entry| entry.contains('=') && !entry.contains("=@")),
        );
        let mut hidden = Vec::from_iter(
            self.config.iter().filter(|_| has_any).map(|file| (PathBuf::from(file), has_literal)),
        );
        if let Some(file) = &self.mcp_config {
            config.mcp = McpConfig::read(file)?;
            hidden.push((file.clone(), config.mcp.holds_credentials()));
        }
        for (file, has_credentials) in hidden {
            let list = if has_credentials {
                &mut config.credential_files
            } else {
                &mut config.private_files
            };
            list.push(std::path::absolute(file)?);
        }
        Ok(config)
    }

    pub fn defaults(&self) -> anyhow::Result<Defaults> {
        let config = self.config.as_ref().filter(|config| !config.is_empty());
        Defaults::new(self.task.clone(), config.map(AsRef::as_ref))
    }
}

impl Run {
    pub fn task(&self, defaults: &Defaults) -> Task {
        let inline = [
            (&self.python, Language::Python),
            (&self.sh, Language::Sh),
            (&self.node, Language::Node),
        ];
        let (code, language) =
            inline.into_iter().find_map(|(code, language)| Some((code.clone()?, language))).unzip();
        let task = Task {
            id: self.id.clone(),
            code,
            language,
            inherit_stdin: self.stdin,
            ..Task::default()
        };
        match self.words.split_first().filter(|_| task.code.is_none()) {
            Some((script, args)) => {
                defaults.script(script.as_ref(), Task { args: args.to_vec(), ..task })
            }
            None => defaults.apply(Task { args: self.words.clone(), ..task }),
        }
    }
}
