//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use subagent_dispatcher::{Language, Task, source};

const EXAMPLES: &str = "\
Examples:
  dispatcher run check.py --warn 80
  dispatcher run --sh 'df --output=pcent / | tail -n 1 | tr -d \" %\"'
  dispatcher batch -j 16 checks.toml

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
    Run(Run),
    /// Run many tasks, and print a line for each
    Batch(Batch),
    /// Show which guarantees this machine enforces, and by what
    Doctor,
}

#[derive(Args)]
pub struct Run {
    /// A path or a program on PATH, and then its arguments
    #[arg(value_name = "SCRIPT [ARG]", trailing_var_arg = true, required_unless_present = "code")]
    words: Vec<String>,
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
    stdin: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Batch {
    /// A script, a directory of scripts, a .toml, .json or .jsonl manifest, or - for JSON Lines on stdin
    #[arg(value_name = "SOURCE", required = true)]
    pub sources: Vec<PathBuf>,
    /// Tasks at once [default: the larger of 8 and the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Print outcomes as they come, not in the order of the tasks
    #[arg(long)]
    pub unordered: bool,
    #[command(flatten)]
    pub common: Common,
}

/// The options of every command that runs tasks.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Common {
    /// Print each task's command, limits and grants, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub task: Task,
    /// Print the bare result, or the error on stderr
    #[arg(long, help_heading = "Output")]
    pub raw: bool,
    /// Add CPU time, peak memory and bytes printed to each outcome
    #[arg(long, help_heading = "Output")]
    pub stats: bool,
    /// Most characters in an error; 0 keeps the script's stderr out of it
    #[arg(long, value_name = "N", default_value_t = 200, help_heading = "Output")]
    pub error_chars: usize,
}

impl Run {
    pub fn task(&self) -> Task {
        let inline = [
            (&self.python, Language::Python),
            (&self.sh, Language::Sh),
            (&self.node, Language::Node),
        ];
        let (code, language) =
            inline.into_iter().find_map(|(code, language)| Some((code.clone()?, language))).unzip();
        let flags = self.common.task.clone();
        let mut words = self.words.iter().cloned();
        let script = if code.is_none() { words.next() } else { None };
        Task {
            id: self.id.clone(),
            script: script
                .map(|script| source::named_script(script.as_ref(), flags.cwd.as_deref())),
            args: words.collect(),
            code,
            language,
            inherit_stdin: self.stdin,
            ..flags
        }
    }
}
