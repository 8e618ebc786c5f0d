//! A table for people, in colour on a terminal that allows it.

use std::io::{self, IsTerminal, Write};
use std::time::SystemTime;

use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};

use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome};

/// A longer id pushes its own row along, and not the whole column.
const WIDEST_ID_COLUMN: usize = 40;

struct Row {
    health: Health,
    id: String,
    time: String,
    summary: String,
}

pub struct Table {
    rows: Vec<Row>,
    coloured: bool,
    width: Option<usize>,
}

impl Table {
    pub fn new(on_stdout: bool) -> Self {
        let width =
            Term::stdout().size_checked().filter(|_| on_stdout).map(|(_, columns)| columns.into());
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        Self {
            rows: Vec::new(),
            coloured: on_stdout
                && io::stdout().is_terminal()
                && !is_set("NO_COLOR")
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
            width,
        }
    }

    fn paint(&self, health: Health, text: String) -> String {
        let style = Style::new().force_styling(self.coloured);
        let style = match health {
            Health::Healthy => style.green(),
            Health::Unknown => style.magenta(),
            Health::Warning => style.yellow(),
            Health::Critical => style.red().bold(),
        };
        style.apply_to(text).to_string()
    }
}

impl Writer for Table {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, _: &mut dyn Write) -> io::Result<()> {
        let time = match outcome.ms {
            _ if outcome.resumed => "resumed".into(),
            ms @ ..1000 => format!("{ms}ms"),
            ms => format!("{:.1}s", ms as f64 / 1e3),
        };
        self.rows.push(Row {
            health: outcome.health(),
            id: super::name(outcome),
            time,
            summary: super::summary(outcome),
        });
        Ok(())
    }

    fn finish(&mut self, tally: &Tally, out: &mut dyn Write) -> io::Result<()> {
        let widest = |cell: fn(&Row) -> usize| self.rows.iter().map(cell).max().unwrap_or(0);
        let health_width = widest(|row| row.health.to_string().len());
        let id_width = widest(|row| measure_text_width(&row.id)).min(WIDEST_ID_COLUMN);
        let time_width = widest(|row| row.time.len());
        for Row { health, id, time, summary } in &self.rows {
            let word = self.paint(*health, format!("{:health_width$}", health.to_string()));
            let line = format!(
                "{word}  {}  {time:>time_width$}  {summary}",
                pad_str(id, id_width, Alignment::Left, None)
            );
            // A problem wraps, so that its cause and hint are never cut off.
            match self.width.filter(|_| *health == Health::Healthy) {
                Some(width) => writeln!(out, "{}", truncate_str(&line, width, "…"))?,
                None => writeln!(out, "{line}")?,
            }
        }
        writeln!(out, "\n{}", tally.sentence(|health, count| self.paint(health, count)))
    }
}
