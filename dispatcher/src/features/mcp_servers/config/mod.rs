//! The `mcpServers` file that MCP clients share.

mod filter;
mod jsonc;
mod secrets;
mod server;
mod variables;

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::filter::Filter;
use self::jsonc::Jsonc;
use self::secrets::Secrets;
use self::server::Entry;
pub use self::server::{Address, ServerConfig};
use self::variables::Variables;
use crate::core::json::entry;
use crate::core::mask::Mask;
use crate::core::text;

/// A shorter value is a setting, and masking it would spoil replies.
const CREDENTIAL_BYTES: std::ops::Range<usize> = 8..8192;

/// The MCP servers whose tools scripts may be granted.
#[derive(Clone, Debug, Default)]
pub struct McpConfig {
    pub(super) servers: BTreeMap<String, ServerConfig>,
    /// The file that it was read from.
    file: Option<PathBuf>,
    env_files: Vec<PathBuf>,
    secrets: Secrets,
}

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, Entry>,
}

impl McpConfig {
    /// Reads a JSON file with `mcpServers`, and each `envFile` that it names. No server is started.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?, std::path::absolute(path)?)
            .map_err(|why| anyhow!("{}: {why:#}", path.display()))
    }

    fn parse(text: &str, path: PathBuf) -> Result<Self> {
        let jsonc = Jsonc::parse(text)?;
        let file: File = entry::Entry::at(1, &jsonc.json)
            .parse_without_values()
            .map_err(|fault| anyhow!("line {}: {}", fault.line, fault.message))?;
        let all_fields: Value = serde_json::from_str(&jsonc.json)?;
        let entries = all_fields.get("mcpServers").unwrap_or(&all_fields["servers"]);
        let chosen = Filter::of_servers(&all_fields)?;
        let variables = Variables::for_file(&path)?;

        let secrets = Secrets::find(&jsonc, &variables);
        let mut config = Self { file: Some(path), secrets, ..Self::default() };
        for (name, entry) in file.servers {
            let about = || format!("the server {name}");
            let fields = &entries[&name];
            let is_on = chosen.allows(&name) && !filter::is_off(fields).with_context(about)?;

            // The secrets of a server that is turned off are still secrets.
            let env_file = entry.env_file(&variables);
            let needs_protection = |path: &PathBuf| match path.metadata() {
                // Every task needs `/dev/null`, which may stand for an empty file.
                Ok(found) => found.is_file() || found.file_type().is_fifo(),
                Err(_) => is_on,
            };
            config.env_files.extend(env_file.path.clone().filter(needs_protection));
            for (name, value) in env_file.variables.iter().flatten() {
                config.secrets.add(name, value);
            }
            if !is_on {
                continue;
            }

            ensure!(entry.has_one_address(), "{} needs `command` or `url`", about());
            let tools = Filter::of_tools(&all_fields, &name, fields).with_context(about)?;
            let server = ServerConfig::new(entry.address(&variables, env_file), tools);
            let word = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let namesake = config.servers.insert(word, server);
            ensure!(namesake.is_none(), "{} has almost the name of another", about());
        }
        Ok(config)
    }

    /// Hides every server's credentials, since one server may be able to read another's.
    pub(super) fn mask(&self) -> Result<Mask> {
        if self.servers.is_empty() {
            return Ok(Mask::default());
        }
        let mut secrets = self.secrets.clone();
        // A server inherits the dispatcher's environment.
        for (name, value) in std::env::vars_os() {
            secrets.add(&name.to_string_lossy(), &value.to_string_lossy());
        }
        // As in `Bearer TOKEN`. A path only says where a credential is, and replies may hold it.
        let values = secrets.credentials.iter();
        let parts = values.flat_map(|value| value.rsplit(' ').take(1).chain([&**value]));
        Mask::new(
            parts
                .filter(|part| CREDENTIAL_BYTES.contains(&part.len()) && !Path::new(part).exists()),
        )
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.servers.keys().cloned().collect()
    }

    /// The files that decide what is started.
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.file.iter().chain(&self.env_files).cloned()
    }

    /// The files that tasks may not read. The MCP file is among them only if need be, since a hidden
    /// file makes `grep -r` in its project `denied`.
    pub(crate) fn private_files(&self) -> impl Iterator<Item = PathBuf> {
        self.file.iter().filter(|_| self.secrets.may_be_in_file).chain(&self.env_files).cloned()
    }

    /// For each server that we start: its directory, and the files that its command names.
    pub(crate) fn sources(&self) -> BTreeMap<String, Vec<PathBuf>> {
        let sources = self.servers.iter().filter_map(|(name, server)| {
            let Ok(Address::Stdio(command)) = server.address() else { return None };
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
