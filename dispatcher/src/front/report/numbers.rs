//! The numbers in a result, for formats that carry measurements.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use crate::core::json::members;
use crate::core::outcome::Outcome;
use crate::core::text;

/// A result is a conclusion. One with more numbers than this is data, and would flood a monitor.
const MOST_NUMBERS: usize = 1000;
const DEEPEST: usize = 8;

pub struct Number {
    /// Its path in the result, such as `disks.0.free`.
    pub key: String,
    pub value: f64,
    /// For a member of `metrics`, what `units` says of it.
    pub unit: String,
}

pub fn of(outcome: &Outcome) -> Vec<Number> {
    let Some(result) = &outcome.result else { return Vec::new() };
    let mut numbers = Vec::new();
    collect(result.raw(), &mut Vec::new(), &mut numbers);
    if let Some((_, units)) = result.members().iter().find(|(key, _)| key == "units") {
        let units: HashMap<String, &RawValue> = members(units).into_iter().collect();
        for number in &mut numbers {
            let unit = number.key.strip_prefix("metrics.").and_then(|label| units.get(label));
            number.unit =
                unit.and_then(|unit| serde_json::from_str(unit.get()).ok()).unwrap_or_default();
        }
    }
    numbers
}

fn collect(value: &RawValue, path: &mut Vec<String>, numbers: &mut Vec<Number>) {
    let children = match value.get().as_bytes().first() {
        _ if numbers.len() == MOST_NUMBERS || path.len() > DEEPEST => return,
        Some(b'{') => members(value),
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
            items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => {
            let key = || {
                if path.is_empty() { "value".into() } else { text::one_line(&path.join("."), 200) }
            };
            let value = value.get().parse().ok().filter(|value: &f64| value.is_finite());
            return numbers.extend(value.map(|value| Number {
                key: key(),
                value,
                unit: String::new(),
            }));
        }
    };
    for (key, child) in children {
        path.push(key);
        collect(child, path, numbers);
        path.pop();
    }
}

/// Makes names unique, for formats in which a repeat is an error.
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
