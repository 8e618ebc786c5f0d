//! The JSON Schema of a tool's params, from the type that they are read into.

use std::borrow::Cow;

use clap::ValueEnum;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value};

use crate::core::task::{Language, Role};

/// The schema for `T`. A model has it in its context on every turn, so it keeps to the few keywords
/// that matter, which are also those that every provider and MCP client accepts.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    compact(settings.into_generator().into_root_schema_for::<T>().as_value())
}

/// An optional param is simply left out of `required`, so `null` is not listed among its values.
fn compact(schema: &Value) -> Value {
    let mut kept = Map::new();
    let kind = match &schema["type"] {
        Value::Array(kinds) => kinds.iter().find(|kind| *kind != "null"),
        kind => Some(kind),
    };
    kept.extend(kind.map(|kind| ("type".to_owned(), kind.clone())));
    if let Some(values) = schema["enum"].as_array() {
        kept.insert("enum".into(), values.iter().filter(|one| !one.is_null()).cloned().collect());
    }
    if let Some(items) = schema.get("items") {
        kept.insert("items".into(), compact(items));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let each = properties.iter().map(|(name, schema)| (name.clone(), compact(schema)));
        kept.insert("properties".into(), each.collect());
    }
    if let Some(required) = schema.get("required") {
        kept.insert("required".into(), required.clone());
    }
    kept.into()
}

/// These enums are read as their flags are, so their names come from the flags too.
macro_rules! schema_as_flag {
    ($($name:ty),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let values = Self::value_variants().iter().filter_map(Self::to_possible_value);
                let names: Vec<String> = values.map(|value| value.get_name().into()).collect();
                json_schema!({ "type": "string", "enum": names })
            }
        }
    )*};
}

schema_as_flag!(Language, Role);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::tools::params;

    #[test]
    fn a_schema_has_only_types_choices_and_required_names() {
        let expected = concat!(
            r#"{"type":"object","properties":{"code":{"type":"string"},"#,
            r#""language":{"type":"string","enum":["python","sh","node"]},"#,
            r#""timeout":{"type":"number"}},"required":["code"]}"#
        );
        assert_eq!(schema_of::<params::Run>().to_string(), expected);
    }
}
