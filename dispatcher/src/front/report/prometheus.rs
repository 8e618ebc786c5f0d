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

/// The name and the help text of each metric, in the order of [`Metric`].
const METRICS: [(&str, &str); 5] = [
    ("dispatcher_task_healthy", "1 if the task was ok and not unhealthy, else 0."),
    ("dispatcher_task_state", "0 healthy, 1 warning, 2 critical, 3 unknown."),
    ("dispatcher_task_duration_seconds", "How long the task ran."),
    ("dispatcher_task_completion_timestamp_seconds", "When the task ended."),
    ("dispatcher_task_result", "A number in the task's result."),
];

#[derive(Clone, Copy)]
enum Metric {
    Healthy,
    State,
    Duration,
    Completion,
    Result,
}

#[derive(Default)]
pub struct Prometheus {
    /// The lines of each metric. They are kept until the end, because the format requires all lines
    /// of one metric to be together.
    samples: [String; METRICS.len()],
    /// The task ids that have been used, for each host.
    ids: HashMap<Option<String>, Unique>,
}

fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"")
}

/// The Prometheus base unit for a perfdata unit, and the factor that converts to it.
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
        let mut task_labels = format!("id=\"{id}\"");
        if let Some(host) = &outcome.host {
            task_labels += &format!(",host=\"{}\"", escaped(&text::one_line(host, 300)));
        }
        let mut sample = |metric: Metric, labels: &str, value: f64| {
            let (name, _) = METRICS[metric as usize];
            let _ =
                writeln!(self.samples[metric as usize], "{name}{{{task_labels}{labels}}} {value}");
        };
        let health = outcome.health();
        let since_epoch = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        sample(Metric::Healthy, "", f64::from(u8::from(health == Health::Healthy)));
        sample(Metric::State, "", f64::from(health.exit_code()));
        sample(Metric::Duration, "", outcome.ms as f64 / 1e3);
        sample(Metric::Completion, "", since_epoch.as_secs() as f64);
        let mut keys = Unique::default();
        for number in numbers::of(outcome) {
            let key = escaped(&keys.name(number.key));
            match base_unit(&number.unit) {
                Some((unit, factor)) => {
                    let labels = format!(",key=\"{key}\",unit=\"{unit}\"");
                    sample(Metric::Result, &labels, number.value * factor);
                }
                None => sample(Metric::Result, &format!(",key=\"{key}\""), number.value),
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        for ((name, help), samples) in METRICS.iter().zip(&self.samples) {
            if !samples.is_empty() {
                write!(out, "# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The lines of one metric, without its name.
    fn samples(metric: Metric, outcomes: Value) -> Vec<String> {
        let mut writer = Prometheus::default();
        for outcome in serde_json::from_str::<Vec<Outcome>>(&outcomes.to_string()).unwrap() {
            writer.outcome(&outcome, SystemTime::UNIX_EPOCH, &mut io::sink()).unwrap();
        }
        let (name, _) = METRICS[metric as usize];
        writer.samples[metric as usize].lines().map(|line| line.replace(name, "")).collect()
    }

    #[test]
    fn labels_are_escaped_and_no_series_is_repeated() {
        let outcomes = json!([
            {"id": "a\"\\\nb", "status": "failed"},
            {"id": "x", "status": "ok", "result": 1},
            {"id": "x", "status": "denied"},
            {"id": "x", "host": "h\"", "status": "denied"},
        ]);
        assert_eq!(
            samples(Metric::State, outcomes),
            [r#"{id="a\"\\ b"} 2"#, r#"{id="x"} 0"#, r#"{id="x-2"} 3"#, r#"{id="x",host="h\""} 3"#]
        );
    }

    #[test]
    fn a_number_is_converted_to_its_base_unit() {
        for (unit, end) in [
            ("ms", r#",unit="seconds"} 0.05"#),
            ("%", r#",unit="ratio"} 0.5"#),
            ("KB", r#",unit="bytes"} 51200"#),
            ("rpm", "} 50"),
        ] {
            let result = json!({"metrics": {"m": 50}, "units": {"m": unit}});
            let outcomes = json!([{"id": "x", "status": "ok", "result": result}]);
            assert_eq!(
                samples(Metric::Result, outcomes),
                [format!(r#"{{id="x",key="metrics.m"{end}"#)]
            );
        }
    }
}
