//! One server of the file: its fields as they were written, and the address that they come to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _};
use serde_json::value::RawValue;

use super::filter::Filter;
use super::variables::{Variables, read_env_file};
use crate::core::task::resolve_path;
use crate::resources::pool::CommandLine;

/// The fields that say how to reach a server. A `null` is the same as no value.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    command: Option<String>,
    args: Option<Vec<Scalar>>,
    env: Option<Table>,
    #[serde(rename = "envFile", alias = "env_file")]
    env_file: Option<String>,
    cwd: Option<String>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    headers: Option<Table>,
    #[serde(rename = "type")]
    transport: Option<String>,
}

type Table = BTreeMap<String, Option<Scalar>>;

/// A string, or a number or a boolean as it was spelled.
#[derive(Clone)]
struct Scalar(String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        match raw.get().as_bytes() {
            [b'"', ..] => serde_json::from_str(raw.get()).map(Self).map_err(D::Error::custom),
            [b'{' | b'[' | b'n', ..] => Err(D::Error::custom("expected a string")),
            _ => Ok(Self(raw.get().to_owned())),
        }
    }
}

/// An entry's `envFile`. It is read with the MCP file, so that its credentials can be masked.
pub struct EnvFile {
    pub path: Option<PathBuf>,
    pub variables: Result<BTreeMap<String, String>>,
}

#[derive(Clone)]
pub enum Address {
    Stdio(CommandLine),
    Http(Url, BTreeMap<String, String>),
}

/// A server that is turned on.
#[derive(Clone)]
pub struct ServerConfig {
    /// A fault such as a variable that is not set is reported only when this server is used.
    address: Result<Address, String>,
    pub tools: Filter,
}

impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("ServerConfig").finish_non_exhaustive()
    }
}

impl ServerConfig {
    pub fn new(address: Result<Address>, tools: Filter) -> Self {
        Self { address: address.map_err(|why| format!("{why:#}")), tools }
    }

    pub fn address(&self) -> Result<&Address> {
        self.address.as_ref().map_err(|why| anyhow!("{why}"))
    }
}

impl Entry {
    pub fn has_one_address(&self) -> bool {
        self.command.is_some() != self.url.is_some()
    }

    pub fn env_file(&self, variables: &Variables) -> EnvFile {
        let written = self.env_file.as_deref().filter(|path| !path.is_empty());
        match written.map(|path| variables.locate(path)) {
            None => EnvFile { path: None, variables: Ok(BTreeMap::new()) },
            Some(Ok(path)) => EnvFile { variables: read_env_file(&path), path: Some(path) },
            Some(Err(why)) => EnvFile { path: None, variables: Err(why) },
        }
    }

    pub fn address(&self, variables: &Variables, env_file: EnvFile) -> Result<Address> {
        let expanded = |table: &Option<Table>| -> Result<BTreeMap<String, String>> {
            let given = table.iter().flatten().filter_map(|(name, to)| Some((name, to.as_ref()?)));
            given.map(|(name, value)| Ok((name.clone(), variables.expand(&value.0)?))).collect()
        };
        if let Some(url) = &self.url {
            ensure!(
                self.transport.as_deref() != Some("sse"),
                "it uses the old SSE transport; give its streamable HTTP URL"
            );
            let url = variables.expand(url)?.parse().context("`url`")?;
            return Ok(Address::Http(url, expanded(&self.headers)?));
        }

        let mut env = env_file.variables.context("`envFile`")?;
        env.extend(expanded(&self.env)?);
        let words = self.command.iter().chain(self.args.iter().flatten().map(|word| &word.0));
        let here = std::env::current_dir()?;
        Ok(Address::Stdio(CommandLine {
            words: words
                .map(|word| variables.expand(word).map(Into::into))
                .collect::<Result<_>>()?,
            env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: match &self.cwd {
                Some(cwd) => resolve_path(variables.expand(cwd)?.as_ref(), &here),
                None => here,
            },
        }))
    }
}
