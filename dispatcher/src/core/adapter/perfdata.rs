//! A monitoring plugin's performance data: `'label'=value[unit];[warn];[crit];[min];[max]`,
//! separated by spaces.

use serde_json::{Map, Number, Value};

const THRESHOLD_NAMES: [&str; 4] = ["warn", "crit", "min", "max"];

pub struct Measurement<'a> {
    pub label: String,
    /// `None` for `U`, which a plugin gives when it could not measure.
    pub value: Option<Number>,
    pub unit: &'a str,
    /// Those that are given, as they are written. `warn` and `crit` may be ranges, such as `@10:20`.
    pub thresholds: Map<String, Value>,
}

/// The measurements that are well formed. Many plugins do not quote a label that has spaces.
pub fn lenient(text: &str) -> impl Iterator<Item = Measurement<'_>> {
    entries(text, true).flatten()
}

/// The measurements, if the text holds nothing else.
pub fn strict(text: &str) -> Option<Vec<Measurement<'_>>> {
    entries(text, false).collect()
}

/// Each is `None` if it is malformed.
fn entries(mut rest: &str, allows_spaces: bool) -> impl Iterator<Item = Option<Measurement<'_>>> {
    std::iter::from_fn(move || {
        let text = Some(std::mem::take(&mut rest).trim_start()).filter(|text| !text.is_empty())?;
        let quoted = text.strip_prefix('\'');
        let split = quoted.map_or_else(|| text.split_once('='), |quoted| quoted.split_once("'="));
        let Some((label, after)) = split else { return Some(None) };
        let (data, others) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
        rest = others;
        let has_bad_space = quoted.is_none() && !allows_spaces && label.contains([' ', '\t']);
        let is_label = !label.trim().is_empty() && !label.contains('|') && !has_bad_space;
        Some(measurement(label, data).filter(|_| is_label))
    })
}

fn measurement<'a>(label: &str, data: &'a str) -> Option<Measurement<'a>> {
    let mut fields = data.trim_end_matches(',').split(';');
    let first = fields.next()?;
    let number = first.trim_end_matches(|c: char| !c.is_ascii_digit() && c != '.');
    // Plugins that follow the locale write a decimal comma.
    let digits = number.replace(',', ".");
    let value = digits.parse().ok().or_else(|| Number::from_f64(digits.parse().ok()?));
    if value.is_none() && first != "U" {
        return None;
    }
    let given = THRESHOLD_NAMES.into_iter().zip(fields).filter(|(_, text)| !text.is_empty());
    Some(Measurement {
        label: label.replace("''", "'"),
        value,
        unit: first[number.len()..].trim_end_matches(','),
        thresholds: given.map(|(name, text)| (name.to_owned(), text.into())).collect(),
    })
}
