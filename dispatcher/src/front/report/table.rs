//! A table for people, in colour on a terminal that allows it.

use std::io::{self, IsTerminal, Write};
use std::time::SystemTime;

use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};

use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome};

/// A longer id shifts the rest of its own row, instead of widening the column for every row.
const MAX_ID_WIDTH: usize = 40;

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
        let terminal_size = if on_stdout { Term::stdout().size_checked() } else { None };
        let width = terminal_size.map(|(_, columns)| columns.into());
        let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let coloured = on_stdout && io::stdout().is_terminal() && !refuses_colour;
        Self { rows: Vec::new(), coloured, width }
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
        let id_width = widest(|row| measure_text_width(&row.id)).min(MAX_ID_WIDTH);
        let time_width = widest(|row| row.time.len());
        for Row { health, id, time, summary } in &self.rows {
            let word = self.paint(*health, format!("{:health_width$}", health.to_string()));
            let line = format!(
                "{word}  {}  {time:>time_width$}  {summary}",
                pad_str(id, id_width, Alignment::Left, None)
            );
            // Only a healthy row is cut to the terminal's width. Any other needs its cause and
            // hint.
            match self.width {
                Some(width) if *health == Health::Healthy => {
                    writeln!(out, "{}", truncate_str(&line, width, "…"))?;
                }
                _ => writeln!(out, "{line}")?,
            }
        }
        writeln!(out, "\n{}", tally.sentence(|health, count| self.paint(health, count)))
    }
}
