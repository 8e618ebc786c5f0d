//! The table that has a row for each log, job and resumable batch, and who may see which row.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};

use super::{Settings, now};

/// The values are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Log = 0,
    Job = 1,
    Resume = 2,
}

/// The records that a client may see.
#[derive(Clone, Debug, Default)]
pub enum Scope {
    #[default]
    All,
    /// Those that any command has made in this directory.
    Directory(PathBuf),
    /// Only those that were made under this same scope. A model's client gets this, so that it
    /// cannot read what the user's own commands have printed.
    Fenced(PathBuf),
}

/// The open file, as the store's thread uses it for one request.
pub struct Records<'a> {
    pub sql: &'a Connection,
    pub(super) settings: &'a Settings,
}

/// The condition for a row of `record` to be in scope, with [`Records::scope`] as `?1` and `?2`.
pub const IS_IN_SCOPE: &str = "(?1 IS NULL OR workspace = ?1 AND fenced >= ?2)";

impl Records<'_> {
    /// The directory, if the scope has one, and whether it is fenced.
    pub fn scope(&self) -> (Option<String>, bool) {
        match &self.settings.scope {
            Scope::All => (None, false),
            Scope::Directory(path) => (Some(path.to_string_lossy().into_owned()), false),
            Scope::Fenced(path) => (Some(path.to_string_lossy().into_owned()), true),
        }
    }

    /// Adds a record, or marks the one with this name as in use. Returns its key.
    pub fn touch(&self, kind: Kind, name: &str) -> Result<i64> {
        let (directory, is_fenced) = self.scope();
        let here = || std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
        let mut statement = self.sql.prepare_cached(
            "INSERT INTO record (kind, name, workspace, created_at, touched_at, fenced)
             VALUES (?1, ?2, ?3, ?4, ?4, ?5)
             ON CONFLICT DO UPDATE SET touched_at = ?4 RETURNING key",
        )?;
        let row = (kind as u8, name, directory.unwrap_or_else(here), now(), is_fenced);
        Ok(statement.query_row(row, |row| row.get(0))?)
    }

    /// The key of a record that is in scope.
    pub fn find(&self, kind: Kind, name: &str) -> Result<i64> {
        let (directory, is_fenced) = self.scope();
        let query =
            format!("SELECT key FROM record WHERE {IS_IN_SCOPE} AND kind = ?3 AND name = ?4");
        let params = (directory, is_fenced, kind as u8, name.trim().to_lowercase());
        let key = self.sql.query_row(&query, params, |row| row.get(0)).optional()?;
        let noun = if kind == Kind::Log { "log" } else { "job" };
        let place =
            if let Scope::Directory(_) = self.settings.scope { " in this directory" } else { "" };
        key.with_context(|| {
            format!(
                "there is no {noun} {name}{place}; give the `{noun}` that was printed, unless it has \
                 expired"
            )
        })
    }

    pub fn mark_fetched(&self, key: i64) -> Result<()> {
        let statement = "UPDATE record SET fetched = 1, touched_at = ? WHERE key = ?";
        self.sql.execute(statement, [now(), key])?;
        Ok(())
    }
}

/// A name for a log or a job, without letters that look like digits.
pub fn new_name() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    (0..10).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect()
}
