//! The JSON Schema that a result must meet.

mod visits;

use std::str::FromStr;
use std::sync::Arc;

use jsonschema::Validator;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::values::json_or_file;
use crate::core::json::Json;

/// A fault is explained if that visits each value no more often than this, or if it goes through
/// no more than [`MAX_VISITED_BYTES`] of the result in all.
const MAX_VISITS: u64 = 16;
const MAX_VISITED_BYTES: u64 = 1 << 20;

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
        if self.0.1.is_valid(&value) {
            return Ok(());
        }
        if !self.can_explain(&value, result.as_str().len() as u64) {
            return Err("the result fails the schema, in too many ways to say where".into());
        }
        self.0.1.validate(&value).map_err(|fault| {
            let place = fault.instance_path().to_string().replace("~1", "/").replace("~0", "~");
            let at = if place.is_empty() { place } else { format!(" at {place}") };
            // The value itself could fill the whole error, and it is in `partial`.
            format!("the result fails the schema{at}: {}", fault.masked())
        })
    }

    fn can_explain(&self, result: &Value, bytes: u64) -> bool {
        let schema: Value = serde_json::from_str(self.source().as_str()).unwrap_or_default();
        visits::at_most(&schema, visits::levels_in(result)).is_some_and(|visits| {
            visits <= MAX_VISITS || visits.saturating_mul(bytes) <= MAX_VISITED_BYTES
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
