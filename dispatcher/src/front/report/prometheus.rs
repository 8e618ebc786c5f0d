//! The Prometheus text format, for the node exporter's textfile collector. One repeated series or
//! stray quote would discard the whole file, so all that a user wrote goes into escaped labels.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::SystemTime;

use super::numbers::{self, Unique};
use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome};
use crate::core::text;

const FAMILIES: [(&str, &str); 5] = [
    ("dispatcher_task_healthy", "1 if the task was ok and not unhealthy, else 0."),
    ("dispatcher_task_state", "0 healthy, 1 warning, 2 critical, 3 unknown."),
    ("dispatcher_task_duration_seconds", "How long the task ran."),
    ("dispatcher_task_completion_timestamp_seconds", "When the task ended."),
    ("dispatcher_task_result", "A number in the task's result."),
];

/// The samples of each family, which must stand together.
#[derive(Default)]
pub struct Prometheus {
    samples: [String; FAMILIES.len()],
    /// By host.
    ids: HashMap<Option<String>, Unique>,
}

fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"")
}

/// The base unit for one of perfdata's, and how many of the former make the latter.
fn base_unit(unit: &str) -> Option<(&'static str, f64)> {
    let bytes = |power| Some(("bytes", 1024f64.powi(power)));
    match unit {
        "s" => Some(("seconds", 1.0)),
        "ms" => Some(("seconds", 1e-3)),
        "us" => Some(("seconds", 1e-6)),
        "%" => Some(("ratio", 1e-2)),
        "B" => bytes(0),
        "kB" | "KB" | "KiB" => bytes(1),
        "MB" | "MiB" => bytes(2),
        "GB" | "GiB" => bytes(3),
        "TB" | "TiB" => bytes(4),
        _ => None,
    }
}

impl Writer for Prometheus {
    fn outcome(&mut self, outcome: &Outcome, at: SystemTime, _: &mut dyn Write) -> io::Result<()> {
        let ids = self.ids.entry(outcome.host.clone()).or_default();
        let id = escaped(&ids.name(text::one_line(&outcome.id, 200)));
        let host = outcome
            .host
            .iter()
            .map(|host| format!(",host=\"{}\"", escaped(&text::one_line(host, 300))));
        let host = String::from_iter(host);
        let mut sample = |family: usize, labels: &str, value: f64| {
            let _ = writeln!(
                self.samples[family],
                "{}{{id=\"{id}\"{host}{labels}}} {value}",
                FAMILIES[family].0
            );
        };
        let health = outcome.health();
        sample(0, "", f64::from(u8::from(health == Health::Healthy)));
        sample(1, "", f64::from(health.exit_code()));
        sample(2, "", outcome.ms as f64 / 1e3);
        sample(
            3,
            "",
            at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as f64,
        );
        let mut keys = Unique::default();
        for number in numbers::of(outcome) {
            let key = escaped(&keys.name(number.key));
            match base_unit(&number.unit) {
                Some((unit, scale)) => {
                    sample(4, &format!(",key=\"{key}\",unit=\"{unit}\""), number.value * scale)
                }
                None => sample(4, &format!(",key=\"{key}\""), number.value),
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        let families =
            FAMILIES.iter().zip(&self.samples).filter(|(_, samples)| !samples.is_empty());
        families.into_iter().try_for_each(|((name, help), samples)| {
            write!(out, "# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")
        })
    }
}
