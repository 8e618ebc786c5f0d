//! The `mcpServers` file that MCP clients share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use serde::Deserialize;

use crate::core::json::entry;
use crate::core::mask::Mask;
use crate::core::task::resolve_path;
use crate::core::text::{self, expand};
use crate::resources::pool::CommandLine;

/// A variable or header with one of these in its name holds a credential.
const CREDENTIAL_NAMES: [&str; 8] =
    ["_PAT_", "AUTH", "COOKIE", "CRED", "KEY", "PASS", "SECRET", "TOKEN"];
/// A shorter value is a setting, and masking it would spoil replies.
const CREDENTIAL_BYTES: std::ops::Range<usize> = 8..8192;

/// The MCP servers whose tools scripts may be granted.
#[derive(Clone, Debug, Default)]
pub struct McpConfig {
    pub(super) servers: BTreeMap<String, Entry>,
    /// The file that it was read from.
    pub(crate) file: Option<PathBuf>,
    /// False only if every value that could be a secret is named as `${VARIABLE}`.
    pub(crate) may_hold_secrets: bool,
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
    Stdio(CommandLine),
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
        let file: File =
            entry::Entry::at(1, text::read(path)?).parse_without_values().map_err(|fault| {
                anyhow!("{}: line {}: {}", path.display(), fault.line, fault.message)
            })?;
        let may_hold_secrets = file.servers.values().any(Entry::may_hold_secrets);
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
        Ok(Self { servers, file: Some(std::path::absolute(path)?), may_hold_secrets })
    }

    /// Hides every server's credentials, since one server may be able to read another's.
    pub(super) fn mask(&self) -> Result<Mask> {
        let values: Vec<String> = self.servers.values().flat_map(Entry::credentials).collect();
        // As in `Bearer TOKEN`. A path only says where a credential is, and replies may hold it.
        let parts = values.iter().flat_map(|value| value.rsplit(' ').take(1).chain([&**value]));
        Mask::new(
            parts
                .filter(|part| CREDENTIAL_BYTES.contains(&part.len()) && !Path::new(part).exists()),
        )
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.servers.keys().cloned().collect()
    }

    /// For each server that we start: its directory, and the files that its command names.
    pub(crate) fn sources(&self) -> BTreeMap<String, Vec<PathBuf>> {
        let sources = self.servers.iter().filter_map(|(name, entry)| {
            let Ok(Address::Stdio(command)) = entry.address() else { return None };
            let files = command
                .words
                .iter()
                .map(|word| command.cwd.join(word))
                .chain(command.program().ok());
            let places = files.filter(|file| file.is_file()).chain([command.cwd.clone()]);
            Some((
                name.clone(),
                places.flat_map(|place| crate::resources::plan::waypoints(&place)).collect(),
            ))
        });
        sources.collect()
    }
}

impl Entry {
    /// Those in its variables, inherited ones too, and in its headers, options and URLs.
    fn credentials(&self) -> Vec<String> {
        let spell = |text: &str| expand(text).unwrap_or_default();
        let own =
            self.env.iter().chain(&self.headers).map(|(name, value)| (name.clone(), spell(value)));
        let inherited = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut named: Vec<(String, String)> = own.chain(inherited).collect();
        let args: Vec<String> = self.args.iter().map(|word| spell(word)).collect();
        let options = args.windows(2).filter(|pair| {
            pair[0].starts_with("--") && !pair[0].contains('=') && !pair[1].starts_with('-')
        });
        named.extend(options.map(|pair| (pair[0].clone(), pair[1].clone())));
        let values = named.iter().map(|(_, value)| value.clone());
        for text in
            values.chain(args.clone()).chain(self.url.as_deref().map(spell)).collect::<Vec<_>>()
        {
            let password = text
                .split_once("://")
                .and_then(|(_, rest)| rest.split_once('@')?.0.split_once(':'));
            let pairs = text
                .split(['?', '&'])
                .filter_map(|pair| pair.split_once('=').or(pair.split_once(": ")));
            let pairs = pairs.chain(password.map(|(_, password)| ("password", password)));
            named.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        named.retain(|(name, _)| names_credential(name));
        named.into_iter().map(|(_, value)| value).collect()
    }

    fn may_hold_secrets(&self) -> bool {
        let is_reference = |value: &str| {
            let name = value
                .trim_start_matches("Bearer ")
                .strip_prefix("${")
                .and_then(|rest| rest.strip_suffix('}'));
            name.is_some_and(|name| !name.contains(['}', '-']))
        };
        let has_more = |text: &String| {
            text.contains("://") && text.contains(['?', '@']) || names_credential(text)
        };
        let is_plain = |url: &String| {
            is_reference(url)
                || !has_more(url)
                    && url.trim_end_matches('/').matches('/').count() <= 3
                    && url.rsplit('/').next().is_some_and(|last| last.len() < 16)
        };
        !self.env.values().chain(self.headers.values()).all(|value| is_reference(value))
            || self.args.iter().any(has_more)
            || !self.url.iter().all(is_plain)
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
        let here = std::env::current_dir()?;
        let words = self.command.iter().chain(&self.args);
        Ok(Address::Stdio(CommandLine {
            words: words.map(|word| expand(word).map(Into::into)).collect::<Result<_>>()?,
            env: expanded(&self.env)?
                .into_iter()
                .map(|(name, to)| (name.into(), to.into()))
                .collect(),
            cwd: self.cwd.as_ref().map_or(here.clone(), |cwd| resolve_path(cwd, &here)),
        }))
    }
}

fn names_credential(name: &str) -> bool {
    let name = format!("_{}_", name.to_uppercase().replace("AUTHOR_", ""));
    CREDENTIAL_NAMES.iter().any(|part| name.contains(part))
}
