//! Keeping the state within its age and size.

use anyhow::{Context, Result, ensure};
use rusqlite::OptionalExtension;

use super::records::{Kind, Records};
use super::{now, presence};
use crate::core::task::Bytes;

const DAY: i64 = 24 * 3600;
const FETCHED_DAYS: i64 = 7;
const UNFETCHED_DAYS: i64 = 90;
/// How many records are looked at in one go.
const PAGE_ROWS: u32 = 64;
/// One new log is safe from eviction for each this many bytes of the bound. Otherwise, in a state that
/// is full of unread jobs, each log would push out the one before it.
const BYTES_PER_SAFE_LOG: u64 = 1 << 20;

impl Records<'_> {
    /// Deletes what has expired, and then what matters least until the rest fits. Work in progress
    /// stays, and so does the record with the key `newest`.
    pub(super) fn make_room(&self, newest: i64) -> Result<()> {
        self.delete_expired(newest)?;
        self.delete_until_it_fits(newest)
    }

    /// As [`Self::make_room`], but it fails if what must stay is too much already.
    pub(super) fn make_room_for_new_work(&self, newest: i64) -> Result<()> {
        self.make_room(newest)?;
        if !self.is_too_large()? {
            return Ok(());
        }
        let mut remedies = Vec::new();
        for (kind, command) in [(Kind::Job, "wait"), (Kind::Resume, "forget")] {
            let query = "SELECT name FROM record WHERE fetched = 0 AND kind = ? AND key != ?
                ORDER BY touched_at LIMIT 1";
            let oldest = self.sql.query_row(query, (kind as u8, newest), |row| row.get(0));
            if let Some::<String>(name) = oldest.optional()? {
                remedies.push(format!("`dispatcher {command} {}`", shlex::try_quote(&name)?));
            }
        }
        ensure!(
            remedies.is_empty(),
            "unread jobs and resumable batches fill the state's {}, and are never dropped for room; \
             raise DISPATCHER_STATE_SIZE, or begin with the oldest: {}",
            Bytes(self.settings.max_bytes),
            remedies.join(" or ")
        );
        Ok(())
    }

    /// Deletes the record of a resumable batch.
    pub(super) fn forget_batch(&self, name: &str) -> Result<()> {
        let query = "SELECT key FROM record WHERE kind = ? AND name = ?";
        let key = self.sql.query_row(query, (Kind::Resume as u8, name), |row| row.get(0));
        let key = key.optional()?.with_context(|| format!("there is no resumable batch {name}"))?;
        ensure!(self.delete_unless_needed(key, 0)?, "the batch {name} is running");
        Ok(())
    }

    fn delete_expired(&self, newest: i64) -> Result<()> {
        // Naming the kinds lets SQLite use its index.
        let mut expired = self.sql.prepare_cached(
            "SELECT key FROM record WHERE fetched = ? AND kind IN (0, 1, 2) AND touched_at < ?",
        )?;
        for (fetched, days) in [(true, FETCHED_DAYS), (false, UNFETCHED_DAYS)] {
            let keys = expired.query_map((fetched, now() - days * DAY), |row| row.get(0))?;
            for key in keys.collect::<Result<Vec<i64>, _>>()? {
                self.delete_unless_needed(key, newest)?;
            }
        }
        Ok(())
    }

    /// All that has been fetched goes first, and then the oldest logs. A job that nobody has read and
    /// the record of a resumable batch never go, since work would be lost or done twice.
    fn delete_until_it_fits(&self, newest: i64) -> Result<()> {
        if !self.is_too_large()? {
            return Ok(());
        }
        let safe_logs = (self.settings.max_bytes / BYTES_PER_SAFE_LOG) as i64;
        let query = "SELECT record FROM log ORDER BY record DESC LIMIT 1 OFFSET ?";
        let last_unsafe: Option<i64> =
            self.sql.query_row(query, [safe_logs], |row| row.get(0)).optional()?;
        // A log with an oversized result can be too large to keep for long.
        let mut least_needed = self.sql.prepare_cached(
            "SELECT key FROM record
             WHERE fetched OR kind = 0
                 AND (key <= ? OR (SELECT typeof(result) FROM log WHERE record = key) != 'null')
             ORDER BY fetched DESC, kind, touched_at, key LIMIT ? OFFSET ?",
        )?;
        let mut passed_over = 0;
        while self.is_too_large()? {
            let keys =
                least_needed.query_map((last_unsafe, PAGE_ROWS, passed_over), |row| row.get(0))?;
            let keys = keys.collect::<Result<Vec<i64>, _>>()?;
            for &key in &keys {
                if self.is_too_large()? && !self.delete_unless_needed(key, newest)? {
                    passed_over += 1;
                }
            }
            if keys.len() < PAGE_ROWS as usize {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether it was deleted.
    fn delete_unless_needed(&self, key: i64, newest: i64) -> Result<bool> {
        if key == newest || presence::is_live(&self.settings.directory, key) {
            return Ok(false);
        }
        presence::remove(&self.settings.directory, key);
        Ok(self.sql.prepare_cached("DELETE FROM record WHERE key = ?")?.execute([key])? > 0)
    }

    fn is_too_large(&self) -> Result<bool> {
        let pragma = |name| {
            self.sql.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from)
        };
        let used_pages = pragma("page_count")? - pragma("freelist_count")?;
        Ok(used_pages * pragma("page_size")? > self.settings.max_bytes)
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::super::presence::Presence;
    use super::super::records::Scope;
    use super::super::sharing::Sharing;
    use super::super::{Settings, migration};
    use super::*;

    const RECORD_BYTES: u64 = 200_000;

    /// Each record is a name, a kind, whether it has been fetched, and its age in days. The last one
    /// is the newest. Returns the names that remain when there is room for `capacity` records.
    fn remaining(records: &[(&str, Kind, bool, i64)], capacity: u64) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        let mut sql = Connection::open_in_memory().unwrap();
        migration::migrate(&mut sql, Sharing::ThisMachine).unwrap();
        let max_bytes = capacity * RECORD_BYTES + RECORD_BYTES / 2;
        let settings = Settings {
            directory: directory.path().into(),
            sharing: Sharing::ThisMachine,
            identity: None,
            max_bytes,
            scope: Scope::All,
        };
        let store = Records { sql: &sql, settings: &settings };
        let mut newest = 0;
        let mut live = Vec::new();
        for &(name, kind, fetched, days) in records {
            newest = store.touch(kind, name).unwrap();
            let update = "UPDATE record SET fetched = ?, touched_at = ? WHERE key = ?";
            sql.execute(update, (fetched, now() - days * DAY, newest)).unwrap();
            let fill = "INSERT INTO log VALUES (?, '', '', zeroblob(?))";
            sql.execute(fill, (newest, RECORD_BYTES as u32)).unwrap();
            if name == "running" {
                live.push(Presence::announce(&settings, newest).unwrap());
            }
        }
        store.make_room(newest).unwrap();
        let mut names = sql.prepare("SELECT name FROM record ORDER BY key").unwrap();
        names.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn a_record_expires_a_week_after_it_is_fetched_or_else_after_ninety_days() {
        let records = [
            ("old", Kind::Job, false, 91),
            ("unseen", Kind::Job, false, 89),
            ("seen long ago", Kind::Log, true, 8),
            ("seen", Kind::Log, true, 6),
            ("new", Kind::Log, false, 0),
        ];
        assert_eq!(remaining(&records, 10), ["unseen", "seen", "new"]);
    }

    #[test]
    fn what_has_been_fetched_goes_first_and_then_the_oldest_log() {
        let records = [
            ("older", Kind::Log, false, 3),
            ("newer", Kind::Log, false, 2),
            ("seen", Kind::Job, true, 1),
            ("new", Kind::Log, false, 0),
        ];
        assert_eq!(remaining(&records, 3), ["older", "newer", "new"]);
        assert_eq!(remaining(&records, 2), ["newer", "new"]);
    }

    #[test]
    fn nothing_pushes_out_an_unread_job_or_a_resumable_batch() {
        for kind in [Kind::Log, Kind::Job, Kind::Resume] {
            let records = [
                ("job", Kind::Job, false, 2),
                ("batch", Kind::Resume, false, 1),
                ("new", kind, false, 0),
            ];
            assert_eq!(remaining(&records, 1), ["job", "batch", "new"]);
        }
    }

    #[test]
    fn a_running_job_stays_whatever_its_age_and_size() {
        let records = [("running", Kind::Job, true, 100), ("new", Kind::Job, false, 0)];
        assert_eq!(remaining(&records, 0), ["running", "new"]);
    }
}
