//! Bringing a state file to the current format.

use anyhow::{Result, bail};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};

use super::sharing::Sharing;

/// Entry N takes a file from version N to version N + 1.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("version2.sql")];

pub fn migrate(connection: &mut Connection, sharing: Sharing) -> Result<()> {
    let version = |connection: &Connection| -> Result<usize> {
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            bail!(
                "it is from a newer dispatcher (format {version}; this one reads up to {})",
                MIGRATIONS.len()
            );
        }
        Ok(version as usize)
    };
    // Closing would otherwise write what a newer version left in its log into the file.
    let log = format!("{}-wal", connection.path().unwrap_or_default());
    let has_log = std::fs::metadata(log).is_ok_and(|log| log.len() > 0);
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    let found = version(connection)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    if found == 0 {
        connection.pragma_update(None, "auto_vacuum", "FULL")?;
    }
    connection.execute_batch(match sharing {
        // NORMAL loses nothing when a process dies, and spares each task two flushes to disk.
        Sharing::ThisMachine => "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
        Sharing::Network => "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL",
    })?;
    connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608")?;
    if found < MIGRATIONS.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for migration in &MIGRATIONS[version(&transaction)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(())
}
