//! Keeping logs, and reading them back.

use std::sync::Arc;

use anyhow::Result;
use rusqlite::MAIN_DB;
use rusqlite::blob::ZeroBlob;

use super::State;
use super::records::{Kind, new_name};
use crate::core::log::{Log, NewLog};

impl State {
    /// Returns the log's name. A log that `is_fetched` has been shown already, and expires sooner.
    pub(crate) async fn keep_log(&self, new: Arc<NewLog>, is_fetched: bool) -> Result<String> {
        let keeping = self.write(move |records| {
            let Log { stdout, stderr, result } = &new.log;
            let name = new_name();
            let key = records.touch(Kind::Log, &name)?;
            let mut insert = records.sql.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?)")?;
            match &new.result_file {
                None => drop(insert.execute((key, stdout, stderr, result))?),
                // SQLite would hold two copies of a text in memory, and can fill a blob in pieces.
                Some(file) => {
                    insert.execute((key, stdout, stderr, ZeroBlob(file.length)))?;
                    file.copy_to(
                        &mut records.sql.blob_open(MAIN_DB, c"log", c"result", key, false)?,
                    )?;
                }
            }
            if is_fetched {
                records.mark_fetched(key)?;
            }
            records.make_room(key)?;
            Ok(name)
        });
        keeping.await
    }

    /// The log that an outcome names.
    pub async fn log(&self, name: &str) -> Result<Log> {
        let name = name.to_owned();
        let reading = self.call(move |records| {
            let key = records.find(Kind::Log, &name)?;
            let query = "SELECT stdout, stderr, result FROM log WHERE record = ?";
            let log = records.sql.query_row(query, [key], |row| {
                let result = row.get_ref(2)?.as_bytes_or_null()?;
                let result = result.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
                Ok(Log { stdout: row.get(0)?, stderr: row.get(1)?, result })
            })?;
            Ok((key, log))
        });
        let (key, log) = reading.await?;
        self.mark_fetched(key).await;
        Ok(log)
    }
}
