//! The entries of `env` and `secret`.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::resolve_path;

/// An entry of `env`: `NAME` or `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// `None` passes on the dispatcher's own variable of that name.
    pub value: Option<String>,
}

impl Variable {
    pub fn parse(entry: &str) -> Self {
        match entry.split_once('=') {
            Some((name, value)) => Self { name: name.into(), value: Some(value.into()) },
            None => Self { name: entry.into(), value: None },
        }
    }

    /// The value that a script gets. There is none if the dispatcher lacks a variable to pass on.
    pub fn current_value(&self) -> Option<OsString> {
        self.value.as_ref().map(OsString::from).or_else(|| std::env::var_os(&self.name))
    }
}

/// It prints as it is written in `env`.
impl fmt::Display for Variable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(out, "{}={value}", self.name),
            None => out.write_str(&self.name),
        }
    }
}

/// An entry of `secret`: `NAME`, `NAME=VALUE` or `NAME=@FILE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    pub source: SecretSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SecretSource {
    /// The dispatcher's own variable of that name.
    Environment,
    File(PathBuf),
    Value(String),
}

impl Secret {
    pub fn parse(entry: &str) -> Self {
        let Variable { name, value } = Variable::parse(entry);
        let source = match value {
            None => SecretSource::Environment,
            Some(value) => match value.strip_prefix('@') {
                Some(file) => SecretSource::File(file.into()),
                None => SecretSource::Value(value),
            },
        };
        Self { name, source }
    }

    /// The file that it comes from, for a task with this `cwd`.
    pub fn file(&self, cwd: Option<&Path>) -> Option<PathBuf> {
        match &self.source {
            SecretSource::File(file) => Some(resolve_path(file, cwd.unwrap_or(Path::new(".")))),
            SecretSource::Environment | SecretSource::Value(_) => None,
        }
    }

    /// Whether its value is written in the entry itself.
    pub fn is_literal(&self) -> bool {
        matches!(self.source, SecretSource::Value(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_prints_as_it_was_written() {
        for entry in ["A", "A=", "A=b=c", "A=@b"] {
            assert_eq!(Variable::parse(entry).to_string(), entry);
        }
    }

    #[test]
    fn only_an_at_sign_that_begins_the_value_names_a_file() {
        for (entry, source) in [
            ("A", SecretSource::Environment),
            ("A=@key", SecretSource::File("key".into())),
            ("A=b=@key", SecretSource::Value("b=@key".into())),
            ("A=", SecretSource::Value(String::new())),
        ] {
            assert_eq!(Secret::parse(entry), Secret { name: "A".into(), source });
        }
    }
}
