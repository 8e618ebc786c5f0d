//! `nagios`: a monitoring plugin. Its exit code gives the severity, and its output has this form:
//!
//! ```text
//! SUMMARY | PERFDATA
//! long output
//! long output | PERFDATA
//! PERFDATA
//! ```

use serde_json::{Map, Value, json};

use super::Context;
use super::perfdata::{self, Measurement};
use crate::core::json::Json;
use crate::core::output::plain_text;
use crate::core::text;

/// The severity for each exit code.
const SEVERITIES: [&str; 4] = ["ok", "warning", "critical", "unknown"];
/// Nagios keeps no more of a plugin's output either.
const MAX_LONG_OUTPUT_BYTES: usize = 8 << 10;

/// `None` for an exit code that plugins do not use.
pub fn result(code: i32, stdout: &[u8], context: &Context<'_>) -> Option<Json> {
    let severity = *SEVERITIES.get(usize::try_from(code).ok()?)?;
    let stdout = context.mask.text(&plain_text(stdout));
    let stdout = stdout.trim_start_matches(text::BOM).trim_start();
    let (first, rest) = stdout.split_once('\n').unwrap_or((stdout, ""));
    let has_perfdata = |(_, after): &(&str, &str)| after.contains('=') || after.trim().is_empty();
    let (summary, after_bar) = first.split_once('|').filter(has_perfdata).unwrap_or((first, ""));
    let summary = if summary.is_empty() { context.cause.unwrap_or("no output") } else { summary };
    let (long_output, later_measurements) = split_long_output(rest);

    let mut metrics = Map::new();
    let mut units = Map::new();
    let mut thresholds = Map::new();
    for measurement in perfdata::lenient(after_bar).chain(later_measurements) {
        let Some(value) = measurement.value else { continue };
        if !measurement.unit.is_empty() {
            units.insert(measurement.label.clone(), measurement.unit.into());
        }
        if !measurement.thresholds.is_empty() {
            thresholds.insert(measurement.label.clone(), measurement.thresholds.into());
        }
        metrics.insert(measurement.label, value.into());
    }
    let mut result = json!({ "healthy": code == 0 });
    if code != 0 {
        result["severity"] = severity.into();
    }
    result["summary"] = context.mask.line(summary, context.summary_chars).into();
    if !long_output.is_empty() {
        result["long_output"] = long_output.into();
    }
    result["metrics"] = Value::Object(metrics);
    for (name, by_label) in [("units", units), ("thresholds", thresholds)] {
        if !by_label.is_empty() {
            result[name] = Value::Object(by_label);
        }
    }
    Some(Json::of(&result))
}

/// The lines of text and the measurements after the first line. A bar there may as well be part of
/// the text, as in a shell command or a table. So only what is wholly perfdata is taken for that.
fn split_long_output(lines: &str) -> (Vec<String>, Vec<Measurement<'_>>) {
    let mut kept = Vec::new();
    let mut measurements = Vec::new();
    let mut is_after_bar = false;
    for line in lines.lines() {
        let at_bar =
            line.rsplit_once('|').and_then(|(text, after)| Some((text, perfdata::strict(after)?)));
        if let Some((text, found)) = at_bar {
            is_after_bar = true;
            kept.push(if found.is_empty() { line } else { text }.trim_end());
            measurements.extend(found);
        } else if let Some(found) = perfdata::strict(line).filter(|_| is_after_bar) {
            measurements.extend(found);
        } else {
            is_after_bar = false;
            kept.push(line.trim_end());
        }
    }
    let whole = kept.join("\n");
    let whole = whole.trim_matches('\n');
    let start = &whole[..text::boundary(whole, MAX_LONG_OUTPUT_BYTES)];
    let cut_mark = if start.len() < whole.len() { "…" } else { "" };
    ([start, cut_mark].concat().lines().map(str::to_owned).collect(), measurements)
}
