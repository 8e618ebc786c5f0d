//! Converting the tables of a TOML file to JSON, while keeping their line numbers for errors.

use std::fmt::Write;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::core::json::entry::{Entry, Fault, LineIndex, Tables, unknown_field};

/// The parser takes up to 150 times as much memory as its text.
const MAX_BYTES: usize = 4 << 20;
const TABLE_NAMES: [&str; 4] = ["defaults", "model", "task", "tool"];

pub fn tables(text: &str) -> Result<Tables, Fault> {
    if text.len() > MAX_BYTES {
        let message = format!(
            "a TOML file may have {} MiB; write so many tasks as JSON Lines, in a .jsonl file",
            MAX_BYTES >> 20
        );
        return Err(Fault { line: 1, message });
    }
    let lines = LineIndex::new(text);
    let root = DeTable::parse(text).map_err(|error| Fault {
        line: lines.line_at(error.span().map_or(0, |span| span.start)),
        message: error.message().to_owned(),
    })?;
    let mut tables = Tables::default();
    for (key, value) in root.get_ref() {
        let fault = |message| Fault { line: lines.line_at(key.span().start), message };
        match (&**key.get_ref(), value.get_ref()) {
            ("defaults", _) => tables.defaults = Some(entry(value, &lines)?),
            ("model", DeValue::Table(_)) => tables.model = Some(entry(value, &lines)?),
            ("model", _) => return Err(fault("write it under [model]".into())),
            ("task", DeValue::Array(tasks)) => {
                for task in tasks.iter() {
                    tables.tasks.push(entry(task, &lines)?);
                }
            }
            ("task", _) => return Err(fault("write each task as [[task]]".into())),
            ("tool", DeValue::Table(tools)) => {
                for (name, tool) in tools {
                    tables.tools.push((name.get_ref().to_string(), entry(tool, &lines)?));
                }
            }
            ("tool", _) => return Err(fault("write each tool as [tool.NAME]".into())),
            (other, _) => return Err(fault(unknown_field(other, TABLE_NAMES.into_iter()))),
        }
    }
    Ok(tables)
}

fn entry(value: &Spanned<DeValue<'_>>, lines: &LineIndex) -> Result<Entry, Fault> {
    let line = lines.line_at(value.span().start);
    let mut entry = Entry { json: String::new(), line, line_map: vec![line] };
    append(value, lines, &mut entry)?;
    Ok(entry)
}

/// Writes `value` as JSON. Each key starts a new line, so the line of an error identifies the key.
fn append(value: &Spanned<DeValue<'_>>, lines: &LineIndex, out: &mut Entry) -> Result<(), Fault> {
    let bad_number = || Fault {
        line: lines.line_at(value.span().start),
        message: "JSON has no such number".into(),
    };
    match value.get_ref() {
        DeValue::String(text) => out.json.push_str(&quoted(text)),
        DeValue::Datetime(time) => out.json.push_str(&quoted(&time.to_string())),
        DeValue::Boolean(flag) => out.json.push_str(&flag.to_string()),
        DeValue::Integer(number) => {
            let number =
                i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| bad_number())?;
            out.json.push_str(&number.to_string());
        }
        DeValue::Float(number) => {
            let number = number.as_str().trim_start_matches('+');
            if !number.parse().is_ok_and(f64::is_finite) {
                return Err(bad_number());
            }
            out.json.push_str(number);
        }
        DeValue::Array(items) => {
            out.json.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.json.push(',');
                }
                append(item, lines, out)?;
            }
            out.json.push(']');
        }
        DeValue::Table(table) => {
            out.json.push('{');
            for (index, (key, item)) in table.iter().enumerate() {
                if index > 0 {
                    out.json.push(',');
                }
                let _ = write!(out.json, "\n{}:", quoted(key.get_ref()));
                out.line_map.push(lines.line_at(key.span().start));
                append(item, lines, out)?;
            }
            out.json.push('}');
        }
    }
    Ok(())
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_json() {
        for (toml, json) in [
            ("0xff", "255"),
            ("+1.50", "1.50"),
            ("2031-04-05", r#""2031-04-05""#),
            (r#"['a"b', true]"#, r#"["a\"b",true]"#),
            ("{ b = 1, a = [] }", r#"{"b":1,"a":[]}"#),
        ] {
            let task = &tables(&format!("[[task]]\ninput = {toml}")).unwrap().tasks[0];
            assert_eq!(task.json.replace('\n', ""), format!(r#"{{"input":{json}}}"#));
        }
    }

    #[test]
    fn each_key_keeps_its_line() {
        let tasks = tables("[[task]]\na = 1\n\n[[task]]\n# note\nb = 2\n\nc = 3").unwrap().tasks;
        assert_eq!(tasks[0].line_map, [1, 2]);
        assert_eq!(tasks[1].line_map, [4, 6, 8]);
    }

    #[test]
    fn a_misplaced_table_is_explained() {
        for (toml, fault) in [
            ("\n[task]", "2: write each task as [[task]]"),
            ("[[tool]]", "1: write each tool as [tool.NAME]"),
            ("model = 'm'", "1: write it under [model]"),
            ("[[tasks]]", "1: unknown field `tasks`; the nearest is `task`"),
            ("[defaults]\ninput = nan", "2: JSON has no such number"),
        ] {
            assert_eq!(tables(toml).err().unwrap().to_string(), fault);
        }
    }
}
