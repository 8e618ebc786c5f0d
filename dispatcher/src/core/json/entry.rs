//! Reading a JSON object into a type, with errors that name the line and the field.

use std::{fmt, iter};

use serde::Deserialize;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Visitor};
use serde_path_to_error::Segment;

use crate::core::text;

/// Something wrong on a line of a file.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.line, self.message)
    }
}

/// One table of a file, as JSON text. TOML is converted to JSON too, so that one deserializer reads
/// every format and all of them give the same tasks and the same errors.
#[derive(Debug)]
pub struct Entry<Text = String> {
    pub json: Text,
    /// The line of the file on which it starts.
    pub line: usize,
    /// If the JSON was made from TOML: for each line of the JSON, the line of the file.
    pub line_map: Vec<usize>,
}

/// `[defaults]`, `[model]`, each `[[task]]` and each `[tool.NAME]` of a file.
#[derive(Default)]
pub struct Tables {
    pub defaults: Option<Entry>,
    pub model: Option<Entry>,
    pub tasks: Vec<Entry>,
    pub tools: Vec<(String, Entry)>,
}

/// Reads a JSON object that is not part of a file. The errors are a manifest's, without the line.
pub fn parse_object<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, String> {
    Entry::at(1, json).parse().map_err(|fault| fault.message)
}

/// The `id` in a task's JSON, even if its other fields are wrong.
pub fn given_id(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        id: String,
    }
    parse_object(json).ok().map(|named: Named| named.id)
}

impl<Text: AsRef<str>> Entry<Text> {
    pub fn at(line: usize, json: Text) -> Self {
        Self { json, line, line_map: Vec::new() }
    }

    pub fn fault(&self, message: String) -> Fault {
        Fault { line: self.line, message }
    }

    /// Reads the entry as a `T`. The message of a fault may quote the value that is wrong.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        self.parse_with(|error, field, _| describe(error, field))
    }

    /// Like [`Self::parse`], for a file that may hold credentials. The message of a fault names the
    /// field and what was expected there, and never quotes a value.
    pub fn parse_without_values<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        self.parse_with(describe_without_values)
    }

    fn parse_with<'a, T: Deserialize<'a>>(
        &'a self,
        describe: fn(&serde_json::Error, Option<String>, Expectation) -> String,
    ) -> Result<T, Fault> {
        let json = self.json.as_ref();
        if json.trim().is_empty() {
            return Err(self.fault("the file is empty".into()));
        }
        // Serde would accept an array, and take its items as the fields in order.
        if !json.trim_start().starts_with('{') {
            return Err(self.fault("expected an object, in braces".into()));
        }
        serde_json::from_str(json).map_err(|error| {
            let index = error.line().saturating_sub(1);
            let line = self.line_map.get(index).copied().unwrap_or(self.line + index);
            let (field, expectation) =
                if error.is_data() { locate::<T>(json) } else { (None, Expectation::Unknown) };
            let message = match expectation {
                Expectation::OtherField { given, known } if !known.is_empty() => {
                    unknown_field(&given, known.iter().copied())
                }
                _ => describe(&error, field, expectation),
            };
            Fault { line, message }
        })
    }
}

/// Finds the field at which `json` fails to be a `T`, such as `args[2]`, and what `T` expects
/// there. Tracking the path is slow, so the JSON is read this second time only after an error.
fn locate<'a, T: Deserialize<'a>>(json: &'a str) -> (Option<String>, Expectation) {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let Err(error) = serde_path_to_error::deserialize::<_, T>(&mut deserializer) else {
        return (None, Expectation::Unknown);
    };
    let path: Vec<Segment> = error.path().iter().cloned().collect();
    let field = (!path.is_empty()).then(|| error.path().to_string());
    let expectation = T::deserialize(Probe(&path)).err().unwrap_or(Expectation::Unknown);
    (field, expectation)
}

/// The message for an error in `field`, or in the object as a whole.
pub fn describe(error: &serde_json::Error, field: Option<String>) -> String {
    let message = without_position(error);
    match field {
        None if error.is_syntax() => format!("not JSON: {message} at column {}", error.column()),
        _ => about_field(field, message),
    }
}

/// Serde's message may quote a value. So it is passed on only if it equals one that can be built
/// from the type alone.
fn describe_without_values(
    error: &serde_json::Error,
    field: Option<String>,
    expectation: Expectation,
) -> String {
    if !error.is_data() {
        // The messages for broken JSON are fixed sentences.
        return describe(error, field);
    }
    let message = without_position(error);
    if let Expectation::Value { description, fields } = expectation {
        let is_about = |name: &'static str| {
            let errors: [de::value::Error; 2] =
                [de::Error::missing_field(name), de::Error::duplicate_field(name)];
            errors.iter().any(|error| error.to_string() == message)
        };
        if fields.iter().copied().any(is_about) {
            return about_field(field, message);
        }
        let expected = format!("expected {description}");
        if message.ends_with(&expected) {
            return about_field(field, expected);
        }
    }
    about_field(field, "the value is not valid".to_owned())
}

fn about_field(field: Option<String>, message: String) -> String {
    match field.as_deref() {
        Some(field @ ("env" | "secret")) => {
            format!(r#"`{field}` is a list, such as ["NAME", "NAME=VALUE"]"#)
        }
        Some(field) => format!("`{field}`: {}", message.replace("a sequence", "a list")),
        None => message,
    }
}

/// The error's message without its position, which counts from the entry and not from the file.
fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}

/// The message for a field that is not one of the `known` ones.
pub fn unknown_field<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = text::one_line(name, 60);
    let nearest = text::nearest(&name, known).unwrap_or_default();
    format!("unknown field `{name}`; the nearest is `{nearest}`")
}

/// A deserializer that asks a type what it expects at the end of a path.
///
/// For the path `args[2]`, it acts like the document `{"args": [HERE]}`. It always fails, and its
/// error is the answer.
struct Probe<'a>(&'a [Segment]);

/// What a type expects at the end of a path.
#[derive(Debug)]
enum Expectation {
    /// A value such as "a string". `fields` is empty unless it is a struct.
    Value {
        description: String,
        fields: &'static [&'static str],
    },
    /// The path ends in a field that the struct does not have.
    OtherField {
        given: String,
        known: &'static [&'static str],
    },
    Unknown,
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Expectation;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Expectation> {
        match self.0 {
            [] => {
                let description = (&visitor as &dyn de::Expected).to_string();
                Err(Expectation::Value { description, fields })
            }
            [Segment::Map { key }, rest @ ..] => {
                visitor.visit_map(MapDeserializer::new(iter::once((key.as_str(), Probe(rest)))))
            }
            [Segment::Seq { .. }, rest @ ..] => {
                visitor.visit_seq(SeqDeserializer::new(iter::once(Probe(rest))))
            }
            _ => Err(Expectation::Unknown),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Expectation> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Expectation> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Expectation> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Expectation {
    fn custom<T: fmt::Display>(_message: T) -> Self {
        Self::Unknown
    }

    fn unknown_field(given: &str, known: &'static [&'static str]) -> Self {
        Self::OtherField { given: given.to_owned(), known }
    }
}

/// Serde requires this of an error. It is never shown to a user.
impl fmt::Display for Expectation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

impl std::error::Error for Expectation {}

/// Turns byte offsets into line numbers.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn new(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    pub fn line_at(&self, offset: usize) -> usize {
        self.0.partition_point(|&newline| newline < offset) + 1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::Ipv4Addr;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Config {
        timeout: Option<u8>,
        args: Vec<String>,
        env: Vec<String>,
        servers: BTreeMap<String, Server>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(deny_unknown_fields)]
    struct Server {
        address: Ipv4Addr,
    }

    #[test]
    fn an_unknown_field_names_the_nearest() {
        for (json, given, nearest) in [
            (r#"{"timout": 1}"#, "timout", "timeout"),
            (r#"{"args": [], "ARG": 1}"#, "ARG", "args"),
            (r#"{"servers": {"a": {"adress": 1}}}"#, "adress", "address"),
            (r#"{"env`, expected `x\n": 1}"#, "env`, expected `x", "env"),
        ] {
            let message = format!("unknown field `{given}`; the nearest is `{nearest}`");
            assert_eq!(parse_object::<Config>(json), Err(message));
        }
    }

    #[test]
    fn a_message_names_the_field_and_has_no_position() {
        for (json, message) in [
            (" ", "the file is empty"),
            ("[1]", "expected an object, in braces"),
            (r#"{"args": 1}"#, "`args`: invalid type: integer `1`, expected a list"),
            (r#"{"args": ["a", 1]}"#, "`args[1]`: invalid type: integer `1`, expected a string"),
            (
                r#"{"timeout": "a at line 1"}"#,
                r#"`timeout`: invalid type: string "a at line 1", expected u8"#,
            ),
            (r#"{"env": {}}"#, r#"`env` is a list, such as ["NAME", "NAME=VALUE"]"#),
            (r#"{"args": [], "args": []}"#, "duplicate field `args`"),
            (r#"{"args" []}"#, "not JSON: expected `:` at column 9"),
            (r#"{"args": ["#, "EOF while parsing a list"),
        ] {
            assert_eq!(parse_object::<Config>(json).unwrap_err(), message);
        }
    }

    #[test]
    fn a_message_without_values_still_says_what_is_wrong() {
        for (json, message) in [
            (r#"{"args": "decoy"}"#, "`args`: expected a list"),
            (r#"{"args": [4711]}"#, "`args[0]`: expected a string"),
            (r#"{"timeout": 4711}"#, "`timeout`: expected u8"),
            (r#"{"servers": {"a": "decoy"}}"#, "`servers.a`: expected struct Server"),
            (r#"{"servers": {"a": {}}}"#, "`servers.a`: missing field `address`"),
            (
                r#"{"servers": {"a": {"address": "decoy"}}}"#,
                "`servers.a.address`: the value is not valid",
            ),
            (r#"{"args": [], "args": ["decoy"]}"#, "duplicate field `args`"),
            (r#"{"arg": "decoy"}"#, "unknown field `arg`; the nearest is `args`"),
            (r#"{"args": decoy}"#, "not JSON: expected value at column 10"),
        ] {
            let fault = Entry::at(1, json).parse_without_values::<Config>().unwrap_err();
            assert_eq!(fault.message, message);
        }
    }

    #[test]
    fn a_fault_is_on_a_line_of_the_file() {
        for (line_map, line) in [(vec![], 11), (vec![10, 25, 26], 25)] {
            let entry = Entry { json: "{\n\"args\": true,\n\"env\": []}", line: 10, line_map };
            assert_eq!(entry.parse::<Config>().unwrap_err().line, line);
        }
    }
}
