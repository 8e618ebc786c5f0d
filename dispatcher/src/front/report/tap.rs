//! The Test Anything Protocol, version 13, which is the latest that `prove` reads everywhere.

use std::io::{self, Write};
use std::time::SystemTime;

use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome};

#[derive(Default)]
pub struct Tap {
    count: u64,
}

impl Writer for Tap {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, out: &mut dyn Write) -> io::Result<()> {
        if self.count == 0 {
            writeln!(out, "TAP version 13")?;
        }
        self.count += 1;
        // Unescaped, an id with `# SKIP` in it would turn a failure into a pass.
        let name = super::name(outcome).replace('\\', r"\\").replace('#', r"\#");
        match outcome.health() {
            Health::Healthy => writeln!(out, "ok {} - {name}", self.count),
            health => writeln!(
                out,
                "not ok {} - {name}\n# {health}: {}",
                self.count,
                super::summary(outcome)
            ),
        }
    }

    /// The plan comes last, so a report that was cut short has none and fails.
    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "1..{}", self.count)
    }
}
