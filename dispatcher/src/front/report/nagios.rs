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
        // A bar would start perfdata.
        let name = super::name(outcome).replace('|', "¦");
        self.lines.push((
            outcome.health(),
            format!("{name}: {}", super::summary(outcome).replace('|', "¦")),
        ));
        for number in numbers::of(outcome) {
            let key = number.key.strip_prefix("metrics.").unwrap_or(&number.key);
            let label = self.labels.name(format!("{name}.{key}").replace(['\'', '=', '|'], "_"));
            let unit = number.unit.replace(|c: char| !c.is_ascii_alphabetic() && c != '%', "");
            // Rust never prints a float with an exponent, which perfdata does not allow.
            let _ = write!(self.perfdata, " '{label}'={}{unit}", number.value);
        }
        Ok(())
    }

    fn finish(&mut self, tally: &Tally, out: &mut dyn Write) -> io::Result<()> {
        // Worst first, because monitors keep only so much.
        self.lines.sort_by_key(|(health, _)| std::cmp::Reverse(*health));
        let word = |health: Health| health.to_string().to_uppercase();
        let Some((worst, first)) = self.lines.first() else { return writeln!(out, "OK - 0 tasks") };
        write!(out, "{} - {}", word(*worst), tally.sentence(|_, count| count))?;
        if *worst != Health::Healthy || self.lines.len() == 1 {
            write!(out, " - {first}")?;
        }
        writeln!(out, "{}{}", if self.perfdata.is_empty() { "" } else { " |" }, self.perfdata)?;
        self.lines.iter().try_for_each(|(health, line)| writeln!(out, "{} {line}", word(*health)))
    }
}
