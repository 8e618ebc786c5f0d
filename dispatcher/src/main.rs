//! The `dispatcher` command.

#![forbid(unsafe_code)]

mod cli;

use std::process::ExitCode;

fn main() -> ExitCode {
    subagent_dispatcher::become_runner_if_asked();
    cli::main()
}
