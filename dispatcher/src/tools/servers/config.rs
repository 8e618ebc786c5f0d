//! The `mcpServers` file that MCP clients share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use serde::Deserialize;

use crate::mask::Mask;
use crate::pool::Invocation;
use crate::task::resolve_path;
use crate::text::{self, expand};

/// A variable or header with one of these in its name holds a credential.
const CREDENTIAL_NAMES: [&str; 7] = ["AUTH", "COOKIE", "CRED", "KEY", "PASS", "SECRET", "TOKEN"];
/// A shorter value is a setting, and masking it would spoil replies.
const SHORTEST_CREDENTIAL: usize = 8;

/// The MCP servers whose tools scripts may be granted.
#[derive(Clone, Debug, Default)]
pub struct McpConfig {
    pub(super) servers: BTreeMap<String, Entry>,
}

/// Fields that only other clients know are ignored.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    #[serde(rename = "type")]
    transport: String,
    disabled: bool,
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Entry").finish_non_exhaustive()
    }
}

pub enum Address {
    Stdio(Invocation),
    Http(Url, BTreeMap<String, String>),
}

impl McpConfig {
    /// Reads a JSON file with `mcpServers`. No server is started.
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            #[serde(rename = "mcpServers", alias = "servers")]
            servers: BTreeMap<String, Entry>,
        }
        let file: File = crate::source::parse_object(&text::read(path)?)
            .map_err(|why| anyhow!("{}: {}", path.display(), without_values(&why)))?;
        let mut servers = BTreeMap::new();
        for (name, entry) in file.servers.into_iter().filter(|(_, entry)| !entry.disabled) {
            let fault = |what| format!("{}: the server {name} {what}", path.display());
            ensure!(
                entry.command.is_some() != entry.url.is_some(),
                fault("needs `command` or `url`")
            );
            let word = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            ensure!(!servers.contains_key(&word), fault("has almost the name of another"));
            servers.insert(word, entry);
        }
        Ok(Self { servers })
    }

    /// Whether a credential is written in the file, and not only named as `${VARIABLE}`.
    pub fn holds_credentials(&self) -> bool {
        self.servers.values().flat_map(Entry::credentials).any(|value| !value.contains("${"))
    }
}

impl Entry {
    fn credentials(&self) -> impl Iterator<Item = &str> {
        let named = self.env.iter().chain(&self.headers).filter(|(name, _)| {
            CREDENTIAL_NAMES.iter().any(|part| name.to_uppercase().contains(part))
        });
        let in_urls = self.url.iter().chain(self.env.values()).filter_map(|text| {
            Some(text.split_once("://")?.1.split_once('@')?.0.split_once(':')?.1)
        });
        let query = self.url.iter().filter_map(|url| url.split_once('?'));
        let in_query = query.flat_map(|(_, query)| query.split('&')).filter_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            CREDENTIAL_NAMES.iter().any(|part| name.to_uppercase().contains(part)).then_some(value)
        });
        named.map(|(_, value)| value.as_str()).chain(in_urls).chain(in_query)
    }

    /// Hides the server's credentials in what it says.
    pub fn mask(&self) -> Result<Mask> {
        let values: Vec<String> = self.credentials().flat_map(expand).collect();
        // As in `Bearer TOKEN`.
        let parts = values.iter().flat_map(|value| value.rsplit(' ').take(1).chain([&**value]));
        Mask::new(parts.filter(|part| part.len() >= SHORTEST_CREDENTIAL))
    }

    pub fn address(&self) -> Result<Address> {
        let expanded = |pairs: &BTreeMap<String, String>| -> Result<BTreeMap<String, String>> {
            pairs.iter().map(|(name, value)| Ok((name.clone(), expand(value)?))).collect()
        };
        if let Some(url) = &self.url {
            ensure!(
                self.transport != "sse",
                "it uses the old SSE transport; give its streamable HTTP URL"
            );
            return Ok(Address::Http(
                expand(url)?.parse().context("`url`")?,
                expanded(&self.headers)?,
            ));
        }
        let (here, words) = (std::env::current_dir()?, self.command.iter().chain(&self.args));
        Ok(Address::Stdio(Invocation {
            words: words.map(|word| expand(word).map(Into::into)).collect::<Result<_>>()?,
            env: expanded(&self.env)?
                .into_iter()
                .map(|(name, to)| (name.into(), to.into()))
                .collect(),
            cwd: self.cwd.as_ref().map_or(here.clone(), |cwd| resolve_path(cwd, &here)),
        }))
    }
}

/// Serde quotes a value of the wrong type, which may be a credential.
fn without_values(message: &str) -> String {
    match message.split_once("invalid type: ").zip(message.rsplit_once(", expected")) {
        Some(((field, _), (_, wanted))) => format!("{field}expected{wanted}"),
        None => message.to_owned(),
    }
}
