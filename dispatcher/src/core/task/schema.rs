//! The JSON Schema that a result must meet.

use std::str::FromStr;
use std::sync::Arc;

use jsonschema::Validator;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde::{Serialize, Serializer};

use super::values::json_or_file;
use crate::core::json::Json;

/// A compiled JSON Schema. It can refer to no file and no URL.
#[derive(Clone, Debug)]
pub struct Schema(Arc<(Json, Validator)>);

impl Schema {
    /// Compiles a schema, or says what is wrong with it.
    pub fn new(source: Json) -> Result<Self, String> {
        let schema = serde_json::from_str(source.as_str()).map_err(|error| error.to_string())?;
        let validator = jsonschema::validator_for(&schema)
            .map_err(|why| format!("not a JSON Schema: {why}"))?;
        Ok(Self(Arc::new((source, validator))))
    }

    pub(crate) fn source(&self) -> &Json {
        &self.0.0
    }

    pub(crate) fn check(&self, result: &Json) -> Result<(), String> {
        let value = serde_json::from_str(result.as_str())
            .map_err(|why| format!("the result cannot be checked against the schema: {why}"))?;
        self.0.1.validate(&value).map_err(|fault| {
            let place = fault.instance_path().to_string().replace("~1", "/").replace("~0", "~");
            let at = if place.is_empty() { place } else { format!(" at {place}") };
            // The value itself could fill the whole error, and it is in `partial`.
            format!("the result fails the schema{at}: {}", fault.masked())
        })
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.source().serialize(out)
    }
}

impl FromStr for Schema {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(json_or_file(text)?)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Json::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
