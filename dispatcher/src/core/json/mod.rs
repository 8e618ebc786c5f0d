//! JSON that passes through unchanged.

pub mod document;
pub mod entry;
pub mod repair;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use document::Document;

/// One JSON value on one line. Only whitespace outside strings has been dropped: big integers,
/// key order and the spelling of numbers are as they were written. Its clones share the text.
#[derive(Clone, Debug)]
pub struct Json(
    // The box is kept, since moving a large result out of it would copy that.
    Arc<Box<RawValue>>,
);

impl Json {
    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub(crate) fn into_string(self) -> String {
        Box::<str>::from(Arc::unwrap_or_clone(self.0)).into()
    }

    pub(crate) fn raw(&self) -> &RawValue {
        &self.0
    }

    /// Serializes one of this crate's own values. That cannot fail, since all their keys are strings.
    pub(crate) fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).unwrap_or_default().into())
    }

    pub(crate) fn empty_object() -> Self {
        Self::of(&serde_json::Map::new())
    }

    pub(crate) fn from_compact(text: Vec<u8>) -> Option<Self> {
        RawValue::from_string(String::from_utf8(text).ok()?).ok().map(|raw| Self(raw.into()))
    }

    fn from_raw(raw: &RawValue) -> Result<Self, &'static str> {
        Document::compact(raw.get()).and_then(Self::from_compact).ok_or("JSON is nested too deeply")
    }

    /// The members of an object, in order and with any repeats. Any other value has none.
    pub(crate) fn members(&self) -> Vec<(String, &RawValue)> {
        members(&self.0)
    }
}

/// As [`Json::members`], for a value inside another.
pub(crate) fn members(value: &RawValue) -> Vec<(String, &RawValue)> {
    serde_json::Deserializer::from_str(value.get()).deserialize_map(Members).unwrap_or_default()
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.raw().serialize(out)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_raw(&Box::<RawValue>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        // A key may hold half a surrogate pair, as Python writes for a file name that is not UTF-8.
        while let Some((key, value)) = map.next_entry::<&RawValue, _>()? {
            members
                .push((serde_json::from_str(key.get()).unwrap_or_else(|_| key.to_string()), value));
        }
        Ok(members)
    }
}

/// For an optional field in which `null` is a value.
pub(crate) fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}
