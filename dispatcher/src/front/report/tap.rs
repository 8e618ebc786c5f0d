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

    /// TAP's plan line, `1..N`, is written last. A report that was cut short then lacks it, and
    /// fails.
    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "1..{}", self.count)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_task_cannot_turn_its_failure_into_a_pass() {
        for (id, error, lines) in [
            ("a # SKIP", "e", "not ok 1 - a \\# SKIP\n# critical: failed: e"),
            ("a \\# TODO", "e", "not ok 1 - a \\\\\\# TODO\n# critical: failed: e"),
            ("a\nok 2", "e\nok 3", "not ok 1 - a ok 2\n# critical: failed: e ok 3"),
        ] {
            let outcome = json!({"id": id, "status": "failed", "error": error}).to_string();
            let outcome = serde_json::from_str(&outcome).unwrap();
            let mut out = Vec::new();
            Tap::default().outcome(&outcome, SystemTime::UNIX_EPOCH, &mut out).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), format!("TAP version 13\n{lines}\n"));
        }
    }
}
