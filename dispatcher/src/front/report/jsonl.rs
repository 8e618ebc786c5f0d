//! A line of JSON for each outcome: all of it, or only its result.

use std::io::{self, Write};
use std::time::SystemTime;

use serde::Serialize;

use super::Writer;
use crate::batches::shard::Heading;
use crate::core::outcome::Outcome;

/// Writes whole outcomes.
pub struct Jsonl;

/// Writes only results. An outcome without one is described on stderr.
pub struct Raw;

/// Writes the line with a single call, so that a buffer is never flushed in the middle of it. This
/// lets several dispatchers append to one file.
fn write_line(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    out.write_all(&line)
}

impl Writer for Jsonl {
    fn heading(&mut self, heading: &Heading, out: &mut dyn Write) -> io::Result<()> {
        write_line(heading, out)
    }

    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, out: &mut dyn Write) -> io::Result<()> {
        write_line(outcome, out)
    }
}

impl Writer for Raw {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, out: &mut dyn Write) -> io::Result<()> {
        match &outcome.result {
            Some(result) => write_line(result, out),
            None => writeln!(
                io::stderr(),
                "dispatcher: {}: {}",
                super::name(outcome),
                super::summary(outcome)
            ),
        }
    }
}
