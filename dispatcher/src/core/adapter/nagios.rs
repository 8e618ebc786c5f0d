//! `nagios`: a monitoring plugin. Its exit code gives the severity, and its output has this form:
//!
//! ```text
//! SUMMARY | PERFDATA
//! more text
//! more text | PERFDATA
//! PERFDATA
//! ```
//!
//! Perfdata is `'label'=value[unit];[warn];[crit];[min];[max]`, separated by spaces.

use serde_json::{Map, Number, Value, json};

use super::Context;
use crate::core::json::Json;
use crate::core::output::plain_text;

/// The severity for each exit code.
const SEVERITIES: [&str; 4] = ["ok", "warning", "critical", "unknown"];

/// `None` for an exit code that plugins do not use.
pub fn result(code: i32, stdout: &[u8], context: &Context<'_>) -> Option<Json> {
    let severity = *SEVERITIES.get(usize::try_from(code).ok()?)?;
    let stdout = context.mask.text(&plain_text(stdout));
    let stdout = stdout.trim_start_matches(crate::core::text::BOM).trim_start();
    let (first, rest) = stdout.split_once('\n').unwrap_or((stdout, ""));
    let (summary, perfdata) = first.split_once('|').unwrap_or((first, ""));
    let summary = if summary.is_empty() { context.cause.unwrap_or("no output") } else { summary };

    let mut metrics = Map::new();
    let mut units = Map::new();
    let more_perfdata = rest.split_once('|').map_or("", |(_, perfdata)| perfdata);
    for (label, value, unit) in measurements(perfdata).chain(measurements(more_perfdata)) {
        if !unit.is_empty() {
            units.insert(label.clone(), unit.into());
        }
        metrics.insert(label, value.into());
    }
    let mut result = json!({ "healthy": code == 0 });
    if code != 0 {
        result["severity"] = severity.into();
    }
    result["summary"] = context.mask.line(summary, context.summary_chars).into();
    result["metrics"] = Value::Object(metrics);
    if !units.is_empty() {
        result["units"] = Value::Object(units);
    }
    Some(Json::of(&result))
}

/// The label, value and unit of each measurement. A measurement is left out if its value is not a
/// number, such as `U` for unknown.
fn measurements(perfdata: &str) -> impl Iterator<Item = (String, Number, &str)> {
    let mut rest = perfdata;
    let pairs = std::iter::from_fn(move || {
        rest = rest.trim_start();
        let (label, after) = match rest.strip_prefix('\'') {
            Some(quoted) => quoted.split_once("'=")?,
            None => rest.split_once('=')?,
        };
        let (data, others) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
        rest = others;
        Some((label, data))
    });
    pairs.filter_map(|(label, data)| {
        let value = data.split(';').next()?;
        let number = value.trim_end_matches(|c: char| !c.is_ascii_digit() && c != '.');
        // Plugins that follow the locale write a decimal comma.
        let digits = number.replace(',', ".");
        let parsed = digits.parse().ok().or_else(|| Number::from_f64(digits.parse().ok()?))?;
        let unit = value[number.len()..].trim_end_matches(',');
        Some((label.replace("''", "'"), parsed, unit))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn perfdata_is_read_as_plugins_write_it() {
        let found =
            measurements(" /=2643MB;5948;5958 'it''s on'=-.5% gone=U;; t=0,25s, n=007 e=1e3");
        let found: Vec<String> =
            found.map(|(label, value, unit)| format!("{label}:{value}{unit}")).collect();
        assert_eq!(found, ["/:2643MB", "it's on:-0.5%", "t:0.25s", "n:7.0", "e:1000.0"]);
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn a_measurement_is_found_before_any_noise(label in "[a-z '/é]{1,8}", value: i64, noise in ".{0,20}") {
            let perfdata = format!("'{}'={value}KB;1;2 {noise}", label.replace('\'', "''"));
            prop_assert_eq!(measurements(&perfdata).collect::<Vec<_>>().swap_remove(0), (label, value.into(), "KB"));
        }
    }
}
