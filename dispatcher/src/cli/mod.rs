//! The command-line front end. It holds no logic of its own: flags in, lines and an exit code out.

mod args;
mod background;
mod doctor;
mod examples;
mod install;
mod interrupt;
mod progress;
mod remote;
mod runtime;
mod serve;
mod setup;
mod stored;
mod suspend;
mod tasks;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use nix::sys::signal::{SigSet, Signal};
use subagent_dispatcher::report::Format;
use subagent_dispatcher::{Config, Health, text};
use tracing::level_filters::LevelFilter;

use args::{Cli, Command};
use runtime::without_workers;

/// What a shell reports for a program that died of writing to a closed pipe.
const CLOSED_PIPE: u8 = 128 + Signal::SIGPIPE as u8;

pub fn main() -> ExitCode {
    // A signal that the caller had blocked would never be heard. With SIGXFSZ blocked, a write past
    // `ulimit -f` fails, and does not end the process. The call cannot fail with a valid signal.
    let _ = SigSet::from(Signal::SIGXFSZ).thread_set_mask();
    let bad_usage = Health::Unknown.exit_code();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { bad_usage.into() } else { ExitCode::SUCCESS };
        }
    };
    ExitCode::from(
        execute(cli.command).unwrap_or_else(|error| conclude((Health::Unknown, Some(error)))),
    )
}

/// Says what went wrong, if anything, and returns the exit code.
fn conclude((health, failure): (Health, Option<anyhow::Error>)) -> u8 {
    match failure {
        Some(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) =>
        {
            return CLOSED_PIPE;
        }
        Some(error) => complain(&format!("{error:#}")),
        None => {}
    }
    health.exit_code()
}

fn execute(command: Command) -> Result<u8> {
    if let Some(level) = std::env::var("DISPATCHER_LOG").ok().filter(|level| !level.is_empty()) {
        let level: LevelFilter = level.parse().context("DISPATCHER_LOG")?;
        tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).init();
    }
    // A check that runs `pgrep -f nginx` must not find the word among our own arguments.
    if let Err(error) = subagent_runner::sys::replace_command_line("dispatcher") {
        tracing::warn!(%error, "the command line stays visible");
    }
    match command {
        Command::Run(run) => tasks::run(&run),
        Command::Agent(agent) => tasks::agent(&agent),
        Command::Batch(batch) => tasks::batch(&batch),
        Command::Serve(args) => serve::serve(&args, serve::Protocol::JsonRpc),
        Command::Mcp(args) => serve::serve(&args, serve::Protocol::Mcp),
        Command::Report { files, output } => stored::report(files, &output),
        Command::Jobs => without_workers()?.block_on(stored::jobs()),
        Command::Wait { job, output } => without_workers()?.block_on(stored::wait(&job, &output)),
        Command::Stop { job, id } => without_workers()?.block_on(stored::stop(&job, id.as_deref())),
        Command::Forget { names } => without_workers()?.block_on(stored::forget(&names)),
        Command::Logs { log, part } => without_workers()?.block_on(stored::logs(&log, part)),
        Command::Doctor => doctor::print(),
        Command::Checks { directory } => install::checks(&directory),
        Command::Completions { shell } => install::completions(shell),
        Command::Man { directory } => install::man(&directory),
        Command::Remote => remote::serve(),
    }
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "dispatcher: {}", text::one_line(message, 2000));
}

fn print_line(value: &impl serde::Serialize) -> Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?).context("cannot write to stdout")
}

fn format_for_many() -> Format {
    if io::stdout().is_terminal() { Format::Table } else { Format::Jsonl }
}

fn state_directory() -> Result<PathBuf> {
    config().state_dir.context("there is no home directory; set DISPATCHER_STATE_DIR")
}

fn config() -> Config {
    // The link leads to this very build, even after an upgrade has replaced the file.
    let mut config = Config::new("/proc/self/exe");
    config.adopt_orphans = true;
    config
}
