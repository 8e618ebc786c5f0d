//! One JSON array of outcomes.

use std::io::{self, Write};
use std::time::SystemTime;

use super::{Tally, Writer};
use crate::Outcome;

#[derive(Default)]
pub struct Array {
    is_open: bool,
}

impl Writer for Array {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(if std::mem::replace(&mut self.is_open, true) { b",\n" } else { b"[\n" })?;
        Ok(serde_json::to_writer(out, outcome)?)
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(b"\n]\n")
    }
}
