//! One JSON array of outcomes.

use std::io::{self, Write};
use std::time::SystemTime;

use super::{Tally, Writer};
use crate::batches::shard::Heading;
use crate::core::outcome::Outcome;

#[derive(Default)]
pub struct Array {
    is_open: bool,
}

impl Array {
    fn push(&mut self, item: &impl serde::Serialize, out: &mut dyn Write) -> io::Result<()> {
        let separator = if self.is_open { b",\n" } else { b"[\n" };
        self.is_open = true;
        out.write_all(separator)?;
        Ok(serde_json::to_writer(out, item)?)
    }
}

impl Writer for Array {
    fn heading(&mut self, heading: &Heading, out: &mut dyn Write) -> io::Result<()> {
        self.push(heading, out)
    }

    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, out: &mut dyn Write) -> io::Result<()> {
        self.push(outcome, out)
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(b"\n]\n")
    }
}
