//! Running an installed agent program, inside the task's sandbox, and following what it prints.

use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStderr, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::client::Client;
use super::{Answerer, SubagentInput};
use crate::core::budget::Usage;
use crate::core::output::{Finding, ResultScanner, StderrScanner};
use crate::core::text;
use crate::features::agent::messages::{self, Report};
use crate::features::agent::programs::{Ending, Printed, ProgramConfig, Start};

/// Some print their answer and never exit, so after this much silence it is looked for.
const QUIET: Duration = Duration::from_secs(1);
const MAX_TEXT_BYTES: usize = 1 << 20;

pub struct Supervision {
    config: ProgramConfig,
    instructions: String,
    max_turns: u64,
    earlier_answer: Option<String>,
}

impl Supervision {
    pub fn new(config: ProgramConfig, input: &SubagentInput) -> Self {
        Self {
            config,
            instructions: input.instructions.clone(),
            max_turns: input.max_turns,
            earlier_answer: None,
        }
    }

    fn run(&self, client: &mut Client, prompt: String) -> Result<Ending> {
        let program = self.config.program();
        let tmpdir = std::env::var_os("TMPDIR").context("TMPDIR")?;
        let home: PathBuf = tempfile::tempdir_in(tmpdir)?.keep();
        let mut command = std::process::Command::new(&self.config.path);
        command.env_remove("SUBAGENT_RPC").env_remove("SUBAGENT_TOOLS");
        let start = Start { access: &self.config, home: &home, max_turns: self.max_turns, prompt };
        let stdin = program.prepare(&mut command, start)?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", self.config.name()))?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let complaints = relay(child.stderr.take().context("no pipes")?);
        thread::spawn(move || input.write_all(stdin.as_bytes()));
        let (sender, lines) = mpsc::sync_channel(16);
        thread::spawn(move || {
            text::raw_lines(BufReader::new(output)).flatten().all(|line| sender.send(line).is_ok())
        });

        let mut printed = Printed::default();
        let mut scanner = ResultScanner::new(MAX_TEXT_BYTES as u64);
        let mut has_closed = false;
        let ending = loop {
            let is_over = match lines.recv_timeout(QUIET) {
                Ok(line) => {
                    scanner.feed(line.as_bytes());
                    self.follow(client, &mut printed, &line)?;
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => child.try_wait()?.is_some(),
                Err(RecvTimeoutError::Disconnected) if has_closed => child.wait().is_ok(),
                Err(RecvTimeoutError::Disconnected) => std::mem::replace(&mut has_closed, true),
            };
            let stdout = scanner.clone().finish();
            let last = if let Finding::Result { json, .. } = stdout.finding {
                Some(json)
            } else {
                stdout.partial
            };
            printed.last =
                last.and_then(|json| serde_json::from_str(json.as_str()).ok()).unwrap_or_default();
            match program.conclude(&printed, &home) {
                None if !is_over => {}
                ending => break ending,
            }
        };
        let _ = child.kill();
        let Some(mut ending) = ending else {
            let cause =
                complaints.recv_timeout(QUIET).ok().flatten().map(|cause| format!(": {cause}"));
            let why = format!(
                "{} ended without an answer ({}){}",
                self.config.name(),
                child.wait()?,
                cause.unwrap_or_default()
            );
            return Ok(Ending { usage: Usage::default(), answer: Err(Report::Failed(why)) });
        };
        // These have been reported as they came.
        ending.usage.turns = ending.usage.turns.saturating_sub(printed.turns);
        Ok(ending)
    }

    fn follow(&self, client: &mut Client, printed: &mut Printed, line: &str) -> Result<()> {
        if printed.text.len() < MAX_TEXT_BYTES {
            printed.text += line;
        }
        let mut reports = vec![Report::Printed(text::one_line(line, 16 << 10))];
        if let Ok(event) = serde_json::from_str(line) {
            let before = printed.turns;
            reports.extend(self.config.program().follow(&event, printed));
            let turns = printed.turns - before;
            if turns > 0 {
                reports.push(Report::Spent(Usage { turns, ..Usage::default() }));
            }
        }
        for report in reports {
            if let Report::Called(tool) = &report {
                client.progress(tool)?;
            }
            client.call::<()>(messages::REPORT, &report)?;
        }
        Ok(())
    }
}

impl Answerer for Supervision {
    fn answer(&mut self, client: &mut Client, message: String) -> Result<String> {
        // The program keeps no session, so a correction is a new run.
        let message = match &self.earlier_answer {
            Some(answer) => format!("{message} Use no tools. It was:\n{answer}"),
            None => message,
        };
        let Ending { usage, answer } =
            self.run(client, format!("{}\n\n{message}", self.instructions))?;
        if let Ok(text) = &answer {
            client.call::<()>(messages::REPORT, &Report::Said(text.clone()))?;
        }
        client.call::<()>(messages::REPORT, &Report::Spent(usage))?;
        match answer {
            Ok(text) => Ok(self.earlier_answer.insert(text).clone()),
            Err(failure) => client.call(messages::REPORT, &failure),
        }
    }
}

/// Passes stderr on, and gives its telling line when it ends.
fn relay(stderr: ChildStderr) -> mpsc::Receiver<Option<String>> {
    let (sender, cause) = mpsc::channel();
    thread::spawn(move || {
        let mut scanner = StderrScanner::default();
        for line in text::raw_lines(BufReader::new(stderr)).flatten() {
            scanner.feed(line.as_bytes());
            eprint!("{line}");
        }
        sender.send(scanner.finish(true).cause)
    });
    cause
}
