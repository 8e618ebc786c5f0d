//! What a task printed, kept for whoever wants more than its outcome.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Kind, State, new_name};
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::verdict::Streams;

/// The head and tail of both streams, with secrets masked and control codes removed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Log {
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    /// The whole of a result that was larger than `max_result`.
    pub result: Option<String>,
}

impl Log {
    pub(crate) fn new(streams: Streams, mask: &Mask, is_json: bool) -> Self {
        let whole = streams.oversized.and_then(|overflow| overflow.read());
        let result = whole.and_then(|bytes| match is_json {
            true => Json::from_compact(bytes).map(|json| mask.json(json).as_str().to_owned()),
            false => Some(mask.text(&crate::core::output::plain_text(&bytes))),
        });
        Self {
            stdout: streams.stdout.into_text(mask),
            stderr: streams.stderr.into_text(mask),
            result,
        }
    }
}

/// Each part under a heading.
impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("stdout", Some(&self.stdout)),
            ("stderr", Some(&self.stderr)),
            ("result", self.result.as_ref()),
        ];
        for (title, text) in parts {
            text.iter().try_for_each(|text| {
                write!(out, "--- {title} ---\n{}", crate::core::text::ended(text))
            })?;
        }
        Ok(())
    }
}

impl State {
    /// Returns the log's name.
    pub(crate) async fn keep_log(&self, log: &Log) -> Result<String> {
        self.write(|db| {
            let name = new_name();
            let key = self.touch_record(db, Kind::Log, &name)?;
            db.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?)")?.execute((
                key,
                &log.stdout,
                &log.stderr,
                &log.result,
            ))?;
            self.make_room(db, key).map(|()| name)
        })
        .await
    }

    /// The log that an outcome names.
    pub async fn log(&self, name: &str) -> Result<Log> {
        let reading = self.retry(|db| {
            let key = self.find_record(db, Kind::Log, name)?;
            let log = db.query_row(
                "SELECT stdout, stderr, result FROM log WHERE record = ?",
                [key],
                |row| Ok(Log { stdout: row.get(0)?, stderr: row.get(1)?, result: row.get(2)? }),
            )?;
            Ok((key, log))
        });
        let (key, log) = reading.await?;
        self.mark_fetched(key).await;
        Ok(log)
    }
}
