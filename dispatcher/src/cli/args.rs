//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use globset::Glob;
use subagent_dispatcher::remote::Hosts;
use subagent_dispatcher::report::{Destination, View};
use subagent_dispatcher::shard::Shard;
use subagent_dispatcher::source::Defaults;
use subagent_dispatcher::{Language, Site, Span, Task};

use super::examples;
use super::setup::Setup;

const LOCAL_ONLY: [&str; 3] = ["dry_run", "tool", "mcp_config"];

/// Run scripts as sandboxed subagents, and get one line of JSON from each.
#[derive(Parser)]
#[command(name = "dispatcher", version, after_help = examples::OVERALL)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one task, and print one line
    #[command(after_help = examples::RUN)]
    Run(Box<Run>),
    /// Run many tasks, and print a line for each
    #[command(after_help = examples::BATCH)]
    Batch(Box<Batch>),
    /// Hand one goal to a model subagent, and print one line
    #[command(after_help = examples::AGENT)]
    Agent(Box<Agent>),
    /// Serve a parent agent: JSON-RPC on stdin and stdout
    #[command(after_help = examples::SERVE)]
    Serve(Box<Serve>),
    /// Serve an agent over the Model Context Protocol, on stdin and stdout
    #[command(after_help = examples::MCP)]
    Mcp(Box<Serve>),
    /// Turn outcome lines into another format
    #[command(after_help = examples::REPORT)]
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
    /// Delete what --resume has recorded under a name
    Forget {
        /// What --resume was given
        #[arg(required = true)]
        names: Vec<String>,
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
    /// Write the shipped checks into a directory, and print the path of their manifest
    Checks {
        /// It is made if need be
        directory: PathBuf,
    },
    /// Print the completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory
    Man {
        /// Such as ~/.local/share/man/man1
        directory: PathBuf,
    },
    /// The far side of --host
    #[command(hide = true)]
    Remote,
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
    #[arg(long, conflicts_with_all = ["input", "host", "hosts"])]
    pub stdin: bool,
    #[command(flatten)]
    pub machines: Machines,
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
    /// Run only share I of N; `report` joins the shares
    #[arg(long, value_name = "I/N", help_heading = "Many machines")]
    #[arg(conflicts_with_all = ["background", "only_problems", "raw"])]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub machines: Machines,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Serve {
    /// Tasks at once [default: the larger of 8 and the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// The longest timeout that a task may ask for, and the most that a goal gets
    #[arg(long, value_name = "TIME", default_value = "30m")]
    pub max_timeout: Span,
    #[command(flatten)]
    pub setup: Setup,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Machines {
    /// Run the tasks on this host, through ssh; may repeat
    #[arg(
        long,
        value_name = "[USER@]NAME",
        conflicts_with_all = LOCAL_ONLY,
        help_heading = "Many machines"
    )]
    host: Vec<String>,
    /// Run the tasks on each host in FILE, which has one on a line
    #[arg(long, value_name = "FILE", conflicts_with_all = LOCAL_ONLY, help_heading = "Many machines")]
    hosts: Option<PathBuf>,
    /// Hosts connected at once
    #[arg(long, value_name = "N", default_value = "16", help_heading = "Many machines")]
    max_hosts: NonZeroUsize,
    /// The dispatcher on the hosts, if it is not on PATH or in ~/.local/bin or ~/.cargo/bin
    #[arg(long, value_name = "PATH", help_heading = "Many machines")]
    remote_binary: Option<String>,
}

impl Machines {
    pub fn site(&self) -> Site {
        if self.host.is_empty() && self.hosts.is_none() { Site::Here } else { Site::Elsewhere }
    }

    pub fn hosts(&self) -> anyhow::Result<Option<Hosts>> {
        if self.site() == Site::Here {
            return Ok(None);
        }
        let mut hosts = Hosts::new(&self.host, self.hosts.as_deref(), self.max_hosts)?;
        hosts.binary = self.remote_binary.clone();
        Ok(Some(hosts))
    }
}

/// The options of `run`, `batch` and `agent`.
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

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Output {
    #[command(flatten)]
    pub view: View,
    /// Also write all outcomes to a file, atomically; may repeat
    #[arg(id = "output", long = "output", value_name = "FORMAT=FILE", help_heading = "Output")]
    pub files: Vec<Destination>,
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
        let task = Task { id: self.id.clone(), code, language, ..Task::default() };
        match self.words.split_first().filter(|_| task.code.is_none()) {
            Some((script, args)) => {
                defaults.script(script.as_ref(), Task { args: args.to_vec(), ..task })
            }
            None => defaults.apply(Task { args: self.words.clone(), ..task }),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definitions_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
