//! TOML tables as JSON entries that remember their lines.

use std::fmt::Write;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::entry::{Entry, Fault, LineIndex, Tables, unknown_field};

pub fn tables(text: &str) -> Result<Tables, Fault> {
    let lines = LineIndex::new(text);
    let root = DeTable::parse(text).map_err(|error| Fault {
        line: lines.line_at(error.span().map_or(0, |span| span.start)),
        message: error.message().to_owned(),
    })?;
    let (mut defaults, mut model, mut tasks, mut tools) = Default::default();
    for (key, value) in root.get_ref() {
        let fault = |message| Fault { line: lines.line_at(key.span().start), message };
        match (&**key.get_ref(), value.get_ref()) {
            ("defaults", _) => defaults = Some(entry(value, &lines)?),
            ("model", DeValue::Table(_)) => model = Some(entry(value, &lines)?),
            ("model", _) => return Err(fault("write it under [model]".into())),
            ("task", DeValue::Array(tables)) => {
                tasks =
                    tables.iter().map(|table| entry(table, &lines)).collect::<Result<_, _>>()?;
            }
            ("tool", DeValue::Table(tables)) => {
                let tool = |(name, table): (&Spanned<_>, _)| {
                    Ok((format!("{}", name.get_ref()), entry(table, &lines)?))
                };
                tools = tables.iter().map(tool).collect::<Result<_, _>>()?;
            }
            ("tool", _) => return Err(fault("write each tool as [tool.NAME]".into())),
            ("task", _) => return Err(fault("write each task as [[task]]".into())),
            (other, _) => {
                return Err(fault(unknown_field(
                    other,
                    ["defaults", "model", "task", "tool"].into_iter(),
                )));
            }
        }
    }
    Ok(Tables { defaults, model, tasks, tools })
}

fn entry(value: &Spanned<DeValue<'_>>, lines: &LineIndex) -> Result<Entry, Fault> {
    let line = lines.line_at(value.span().start);
    let mut entry = Entry { json: String::new(), line, line_map: vec![line] };
    append(value, lines, &mut entry)?;
    Ok(entry)
}

/// Writes `value` as JSON, with each key on a line of its own.
fn append(value: &Spanned<DeValue<'_>>, lines: &LineIndex, out: &mut Entry) -> Result<(), Fault> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let scalar = match value.get_ref() {
        DeValue::String(text) => Some(quoted(text)),
        DeValue::Datetime(time) => Some(quoted(&time.to_string())),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().trim_start_matches('+').to_owned())
            .filter(|number| number.parse().is_ok_and(f64::is_finite)),
        DeValue::Array(items) => {
            out.json.push('[');
            for (index, item) in items.iter().enumerate() {
                out.json.push_str(if index == 0 { "" } else { "," });
                append(item, lines, out)?;
            }
            Some("]".into())
        }
        DeValue::Table(table) => {
            out.json.push('{');
            for (index, (key, item)) in table.iter().enumerate() {
                let comma = if index == 0 { "" } else { "," };
                let _ = write!(out.json, "{comma}\n{}:", quoted(key.get_ref()));
                out.line_map.push(lines.line_at(key.span().start));
                append(item, lines, out)?;
            }
            Some("}".into())
        }
    };
    out.json.push_str(&scalar.ok_or_else(|| Fault {
        line: lines.line_at(value.span().start),
        message: "JSON has no such number".into(),
    })?);
    Ok(())
}
