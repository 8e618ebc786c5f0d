//! The output of one monitoring plugin: a verdict and perfdata, then a line for each task.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::SystemTime;

use super::numbers::{self, Unique};
use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome};

#[derive(Default)]
pub struct Nagios {
    lines: Vec<(Health, String)>,
    perfdata: String,
    labels: Unique,
}

impl Writer for Nagios {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, _: &mut dyn Write) -> io::Result<()> {
        // A monitor reads everything after a `|` as perfdata.
        let name = super::name(outcome).replace('|', "¦");
        let summary = super::summary(outcome).replace('|', "¦");
        self.lines.push((outcome.health(), format!("{name}: {summary}")));
        for number in numbers::of(outcome) {
            let key = number.key.strip_prefix("metrics.").unwrap_or(&number.key);
            let label = self.labels.name(format!("{name}.{key}").replace(['\'', '=', '|'], "_"));
            let unit = number.unit.replace(|c: char| !c.is_ascii_alphabetic() && c != '%', "");
            // Perfdata does not allow an exponent, and `{}` never prints one.
            let _ = write!(self.perfdata, " '{label}'={}{unit}", number.value);
        }
        Ok(())
    }

    fn finish(&mut self, tally: &Tally, out: &mut dyn Write) -> io::Result<()> {
        // The worst come first, because monitors cut long output short.
        self.lines.sort_by_key(|(health, _)| std::cmp::Reverse(*health));
        let word = |health: Health| health.to_string().to_uppercase();
        let Some((worst, first)) = self.lines.first() else { return writeln!(out, "OK - 0 tasks") };
        write!(out, "{} - {}", word(*worst), tally.sentence(|_, count| count))?;
        if *worst != Health::Healthy || self.lines.len() == 1 {
            write!(out, " - {first}")?;
        }
        if !self.perfdata.is_empty() {
            write!(out, " |{}", self.perfdata)?;
        }
        writeln!(out)?;
        for (health, line) in &self.lines {
            writeln!(out, "{} {line}", word(*health))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_task_cannot_forge_perfdata() {
        for (id, result, line, perfdata) in [
            ("a|b", json!({"summary": "x | y=1"}), "a¦b: x ¦ y=1", ""),
            (
                "a",
                json!({"summary": "s", "it's=|": 1e21}),
                "a: s",
                " 'a.it_s__'=1000000000000000000000",
            ),
            (
                "a",
                json!({"summary": "s", "metrics": {"t": 2}, "units": {"t": "m;9 s"}}),
                "a: s",
                " 'a.t'=2ms",
            ),
            (
                "a",
                json!({"summary": "s", "t": 1, "metrics": {"t": 2}}),
                "a: s",
                " 'a.t'=1 'a.t-2'=2",
            ),
        ] {
            let outcome = json!({"id": id, "status": "ok", "result": result}).to_string();
            let outcome = serde_json::from_str(&outcome).unwrap();
            let mut writer = Nagios::default();
            writer.outcome(&outcome, SystemTime::UNIX_EPOCH, &mut io::sink()).unwrap();
            assert_eq!(writer.lines, [(Health::Healthy, line.to_owned())]);
            assert_eq!(writer.perfdata, perfdata);
        }
    }
}
