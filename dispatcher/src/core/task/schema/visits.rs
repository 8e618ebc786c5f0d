//! How often a check against a schema can visit one value.
//!
//! Each branch of a recursive `oneOf` goes through the whole value below it, so the visits can double
//! with every level. The validator remembers its verdicts, and so decides quickly whether a value is
//! valid. But to say why one is not, it keeps an error for every visit.

use std::collections::HashMap;

use serde_json::Value;

/// A longer chain of subschemas is taken for a cycle.
const MAX_CHAIN: usize = 600;

/// An upper bound for a value with `levels` levels of nesting. `None` if there is no telling.
pub fn at_most(schema: &Value, levels: usize) -> Option<u64> {
    let mut named = HashMap::new();
    collect_named(schema, &mut named);
    Counter { root: schema, named, known: HashMap::new() }.count(schema, levels + 1, 0)
}

/// Finds the subschemas that have an anchor or an id, by the `$ref` that leads to each.
fn collect_named<'a>(schema: &'a Value, named: &mut HashMap<String, &'a Value>) {
    for (keyword, prefix) in [("$anchor", "#"), ("$id", "")] {
        if let Some(name) = schema.get(keyword).and_then(Value::as_str) {
            named.insert(format!("{prefix}{name}"), schema);
        }
    }
    let items = schema.as_array().into_iter().flatten();
    for child in items.chain(schema.as_object().into_iter().flat_map(|object| object.values())) {
        collect_named(child, named);
    }
}

/// How many arrays and objects lie around the innermost part of a value.
pub fn levels_in(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(levels_in).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(levels_in).max().unwrap_or(0),
        _ => 0,
    }
}

struct Counter<'a> {
    root: &'a Value,
    named: HashMap<String, &'a Value>,
    known: HashMap<(*const Value, usize), u64>,
}

impl Counter<'_> {
    fn count(&mut self, schema: &Value, levels: usize, chain: usize) -> Option<u64> {
        let key = (std::ptr::from_ref(schema), levels);
        if levels == 0 {
            return Some(0);
        } else if let Some(&known) = self.known.get(&key) {
            return Some(known);
        } else if chain > MAX_CHAIN {
            return None;
        }
        let mut visits = 0u64;
        match schema {
            Value::Array(branches) => {
                for branch in branches {
                    visits = visits.checked_add(self.count(branch, levels, chain + 1)?)?;
                }
            }
            Value::Object(keywords) => {
                for (keyword, value) in keywords {
                    let more = self.count_keyword(keyword, value, levels, chain + 1)?;
                    visits = visits.checked_add(more)?;
                }
                visits = visits.max(1);
            }
            _ => {}
        }
        self.known.insert(key, visits);
        Some(visits)
    }

    fn count_keyword(
        &mut self,
        keyword: &str,
        value: &Value,
        levels: usize,
        chain: usize,
    ) -> Option<u64> {
        match keyword {
            "$ref" => {
                let reference = value.as_str()?;
                let by_pointer = || self.root.pointer(reference.strip_prefix('#')?);
                let target = self.named.get(reference).copied().or_else(by_pointer)?;
                self.count(target, levels, chain)
            }
            "$dynamicRef" | "$recursiveRef" => None,
            "$defs" | "definitions" | "const" | "enum" | "default" | "examples" => Some(0),
            // The keys of these are not keywords.
            "patternProperties" | "dependentSchemas" | "dependencies" => {
                let levels = if keyword == "patternProperties" { levels - 1 } else { levels };
                value.as_object()?.values().try_fold(0, |sum: u64, schema| {
                    sum.checked_add(self.count(schema, levels, chain)?)
                })
            }
            // A member has one name, so only one of these applies to it.
            "properties" => value.as_object()?.values().try_fold(0, |most: u64, property| {
                Some(most.max(self.count(property, levels - 1, chain)?))
            }),
            "items"
            | "prefixItems"
            | "additionalItems"
            | "contains"
            | "additionalProperties"
            | "unevaluatedItems"
            | "unevaluatedProperties" => self.count(value, levels - 1, chain),
            _ => self.count(value, levels, chain),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_branches_that_recur_multiply() {
        let child = json!({ "properties": { "child": { "$ref": "#" } } });
        let by_pattern = json!({ "patternProperties": { "default": { "$ref": "#" } } });
        let tree = json!({ "properties": { "left": { "$ref": "#" }, "right": { "$ref": "#" } } });
        for (schema, levels, visits) in [
            (json!({ "type": "object" }), 50, Some(1)),
            (tree, 50, Some(1)),
            (json!({ "anyOf": [child, { "type": "null" }] }), 10, Some(12)),
            (json!({ "oneOf": [child, child] }), 10, Some(2048)),
            (json!({ "oneOf": [child, child] }), 100, None),
            (json!({ "$ref": "#" }), 1, None),
            (json!({ "$ref": "#missing" }), 1, None),
            (json!({ "$ref": "#a", "$defs": { "a": { "$anchor": "a" } } }), 1, Some(1)),
            (json!({ "oneOf": [by_pattern, by_pattern] }), 10, Some(2048)),
        ] {
            assert_eq!(at_most(&schema, levels), visits, "{schema}");
        }
    }
}
