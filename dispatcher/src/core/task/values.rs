//! The values of a task's fields. Each is parsed by one function, for flags and manifests alike.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::de::{Deserializer, Error as _};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use subagent_runner::sandbox::{Destination, Network};

use crate::core::json::Json;
use crate::core::text;

const MAX_SPAN: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A length of time: `500ms`, `30s`, `2m`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

/// A size: `64M`, `1GiB`, or a number of bytes. K, M and G are binary however they are spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bytes(pub u64);

/// The language of inline code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// `python3`, from `VIRTUAL_ENV` or else `PATH`
    #[default]
    Python,
    /// `bash`, or else `sh`
    #[value(aliases = ["bash", "shell"])]
    Sh,
    /// `node`
    #[value(aliases = ["javascript", "js"])]
    Node,
}

/// How a script's output becomes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Adapter {
    /// The last JSON line of stdout
    #[default]
    Json,
    /// A monitoring plugin's verdict, summary and perfdata
    Nagios,
    /// Healthy if it exits 0
    Exit,
    /// All of stdout
    Text,
}

/// What a sandboxed task may read without a grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    /// All that you can, except homes, secrets and devices
    #[default]
    Machine,
    /// System directories, and the task's own
    Workspace,
}

/// Whether a model subagent may hand work on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Does the work itself
    #[default]
    Leaf,
    /// May spawn subagents, within --max-depth
    Orchestrator,
}

/// An installed agent program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum With {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// Hermes Agent
    Hermes,
}

impl With {
    /// The name of its executable.
    pub(crate) fn program_name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Hermes => "hermes",
        }
    }
}

/// One entry of a task's `allow_net`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetGrant {
    /// `true` or `false`, which replaces all entries before it.
    All(bool),
    /// A destination, which adds to those before it.
    To(Destination),
}

impl NetGrant {
    /// The entries that give exactly this network.
    pub(crate) fn list_for(network: &Network) -> Vec<Self> {
        match network {
            Network::Open => vec![Self::All(true)],
            Network::Only(destinations) => destinations.iter().cloned().map(Self::To).collect(),
        }
    }

    /// The network that these entries give.
    pub(crate) fn network(grants: &[Self]) -> Network {
        if grants.last() == Some(&Self::All(true)) {
            return Network::Open;
        }
        let listed = grants.iter().rev().map_while(|grant| match grant {
            Self::All(_) => None,
            Self::To(destination) => Some(destination.clone()),
        });
        let mut listed: Vec<Destination> = listed.collect();
        listed.reverse();
        Network::Only(listed)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // To humantime, `2M` is two months.
            Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        };
        span.filter(|span| *span <= MAX_SPAN).map(Self).ok_or_else(|| {
            format!("`{text}` is not a time such as 500ms, 30s or 2m, of at most ten years")
        })
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = parse_size::Config::new().with_binary().parse_size(text.trim());
        size.map(Self).map_err(|_| format!("`{text}` is not a size such as 4096, 64M or 1GiB"))
    }
}

impl FromStr for NetGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map(Self::All).or_else(|_| text.parse().map(Self::To))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.iter().find(|(shift, _)| self.0 > 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(out, "{}{unit}", self.0 >> shift),
            None => write!(out, "{} bytes", self.0),
        }
    }
}

pub fn json_or_file(text: &str) -> Result<Json, String> {
    text_or_file(text)?.parse().map_err(|error| format!("not JSON or @FILE: {error}"))
}

pub fn text_or_file(text: &str) -> Result<String, String> {
    match text.strip_prefix('@') {
        Some(file) => text::read(file.as_ref()).map_err(|why| format!("{why:#}")),
        None => Ok(text.to_owned()),
    }
}

/// Reads a goal's `context`, which is text, or any other JSON as its text.
pub fn context<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let as_text =
        |json: Json| serde_json::from_str(json.as_str()).unwrap_or_else(|_| json.into_string());
    Ok(Option::<Json>::deserialize(deserializer)?.map(as_text))
}

/// A manifest's scalar as the word that a flag would be given.
fn word(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<String> = names.map(|name| name.get_name().to_owned()).collect();
        format!("`{text}` is not one of {}", names.join(", "))
    })
}

macro_rules! deserialize_as_flag {
    ($($name:ty: $parse:path),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $parse(&word(Value::deserialize(deserializer)?)).map_err(D::Error::custom)
            }
        }
    )*};
}

deserialize_as_flag!(Span: str::parse, Bytes: str::parse, Language: choice, Read: choice, Adapter: choice);
deserialize_as_flag!(Role: choice, With: choice);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_duration(self.0))
    }
}

pub fn as_words<S: Serializer>(words: &[OsString], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(words.iter().map(Path::new))
}

pub fn as_network<S: Serializer>(grants: &[NetGrant], out: S) -> Result<S::Ok, S::Error> {
    match NetGrant::network(grants) {
        Network::Open => out.serialize_bool(true),
        Network::Only(hosts) => out.collect_seq(hosts.iter().map(ToString::to_string)),
    }
}

/// A fraction must be quoted, since its spelling could matter and would be lost.
pub fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OsString>, D::Error> {
    let words = Vec::<Value>::deserialize(deserializer)?.into_iter().map(|value| match value {
        Value::String(_) => Ok(word(value).into()),
        Value::Number(_) if !value.is_f64() => Ok(word(value).into()),
        other => Err(D::Error::custom(format!("{other} is not a string; put it in quotes"))),
    });
    words.collect()
}

pub fn net_grants<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NetGrant>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(all) => Ok(vec![NetGrant::All(all)]),
        Value::Array(list) => {
            list.into_iter().map(|to| word(to).parse().map(NetGrant::To)).collect()
        }
        other => Err(format!("{other} is not true, false or a list of HOST[:PORT]")),
    }
    .map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn units_mean_the_same_in_any_case() {
        for text in ["2m", "2M", "120", "120.0", "1m 60s", "120000MS"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_secs(120))), "{text}");
        }
        for text in ["64M", "64m", "64MB", "64 MiB", "67108864", "0.0625g"] {
            assert_eq!(text.parse(), Ok(Bytes(64 << 20)), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-1", "nan", "inf", "1e400", "soon", "999years"] {
            assert!(text.parse::<Span>().is_err() && text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn a_time_reads_back_as_it_prints(milliseconds in 0..86_400_000u64) {
            let span = Span(Duration::from_millis(milliseconds));
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
    }
}
