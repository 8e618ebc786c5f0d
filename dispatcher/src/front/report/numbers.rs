//! The numbers in a result, for formats that carry measurements.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use crate::core::json::members;
use crate::core::outcome::Outcome;
use crate::core::text;

/// Further numbers are left out, so that a result full of raw data cannot flood a monitor.
const MAX_NUMBERS: usize = 1000;
const MAX_DEPTH: usize = 8;
const MAX_KEY_CHARS: usize = 200;

pub struct Number {
    /// Its path in the result, such as `disks.0.free`.
    pub key: String,
    pub value: f64,
    /// For `metrics.NAME`, the result's `units.NAME`. Otherwise it is empty.
    pub unit: String,
}

/// The numbers in the outcome's result, in the order in which they are written.
pub fn of(outcome: &Outcome) -> Vec<Number> {
    let Some(result) = &outcome.result else { return Vec::new() };
    let mut numbers = Vec::new();
    collect(result.raw(), &mut Vec::new(), &mut numbers);
    if let Some((_, units)) = result.members().iter().find(|(key, _)| key == "units") {
        let units: HashMap<String, &RawValue> = members(units).into_iter().collect();
        for number in &mut numbers {
            if let Some(label) = number.key.strip_prefix("metrics.")
                && let Some(unit) = units.get(label)
            {
                number.unit = serde_json::from_str(unit.get()).unwrap_or_default();
            }
        }
    }
    numbers
}

fn collect(value: &RawValue, path: &mut Vec<String>, numbers: &mut Vec<Number>) {
    if numbers.len() == MAX_NUMBERS || path.len() > MAX_DEPTH {
        return;
    }
    let children = match value.get().as_bytes().first() {
        Some(b'{') => members(value),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
            items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => {
            if let Ok(value) = value.get().parse::<f64>()
                && value.is_finite()
            {
                numbers.push(Number { key: key_of(path), value, unit: String::new() });
            }
            return;
        }
    };
    for (key, child) in children {
        path.push(key);
        collect(child, path, numbers);
        path.pop();
    }
}

/// A result that is a bare number has an empty path, and gets the key `value`.
fn key_of(path: &[String]) -> String {
    if path.is_empty() { "value".into() } else { text::one_line(&path.join("."), MAX_KEY_CHARS) }
}

/// Makes names unique, for formats in which a repeat is an error. A second `disk` becomes `disk-2`.
#[derive(Default)]
pub struct Unique {
    taken: HashSet<String>,
    repeats: HashMap<String, u64>,
}

impl Unique {
    pub fn name(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        while !self.taken.insert(name.clone()) {
            let count =
                self.repeats.entry(wanted.clone()).and_modify(|count| *count += 1).or_insert(2);
            name = format!("{wanted}-{count}");
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers_in(result: &str) -> Vec<String> {
        let outcome = format!(r#"{{"id":"a","status":"ok","result":{result}}}"#);
        let numbers = of(&serde_json::from_str(&outcome).unwrap());
        numbers
            .iter()
            .map(|number| format!("{}={}{}", number.key, number.value, number.unit))
            .collect()
    }

    #[test]
    fn each_finite_number_is_named_by_its_path() {
        for (result, expected) in [
            ("7", &["value=7"][..]),
            (
                r#"{"disks":[{"free":1.5},{"free":-2e3}]}"#,
                &["disks.0.free=1.5", "disks.1.free=-2000"],
            ),
            (r#"{"a":"7","b":true,"c":null,"d":1e999}"#, &[]),
            (r#"{"a\nb":1}"#, &["a b=1"]),
            (r#"{"t":1,"metrics":{"t":2},"units":{"t":"ms"}}"#, &["t=1", "metrics.t=2ms"]),
        ] {
            assert_eq!(numbers_in(result), expected);
        }
    }

    #[test]
    fn the_depth_and_the_count_are_limited() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        let list = |count| format!("{:?}", vec![1; count]);
        for (result, count) in [
            (nested(MAX_DEPTH), 1),
            (nested(MAX_DEPTH + 1), 0),
            (list(MAX_NUMBERS), MAX_NUMBERS),
            (list(MAX_NUMBERS + 1), MAX_NUMBERS),
        ] {
            assert_eq!(numbers_in(&result).len(), count);
        }
    }

    #[test]
    fn a_repeated_name_gets_a_number_that_is_free() {
        let mut unique = Unique::default();
        let names = ["a", "a-2", "a", "a", "a-3"].map(|name| unique.name(name.to_owned()));
        assert_eq!(names, ["a", "a-2", "a-3", "a-4", "a-3-2"]);
    }
}
