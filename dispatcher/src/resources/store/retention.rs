//! Keeping the state within its age and size.

use anyhow::Result;
use rusqlite::Connection;

use super::{State, now, presence};

const DAY: i64 = 24 * 3600;
const FETCHED_DAYS: i64 = 7;
const UNFETCHED_DAYS: i64 = 90;
/// How many records are looked at in one go.
const PAGE: usize = 64;

impl State {
    /// Deletes what has expired, and then what matters least until the rest fits: all that has been
    /// fetched goes before anything that has not. Work in progress stays, and so does `newest`.
    /// A mere log never takes the place of work that nobody has seen.
    pub(super) fn make_room(&self, db: &Connection, newest: i64) -> Result<()> {
        let delete = |key: i64| -> Result<bool> {
            if key == newest || presence::is_live(&self.directory, key) {
                return Ok(false);
            }
            presence::remove(&self.directory, key);
            Ok(db.prepare_cached("DELETE FROM record WHERE key = ?")?.execute([key])? > 0)
        };
        let mut expired = db.prepare_cached(
            "SELECT key FROM record WHERE fetched = ? AND kind IN (0, 1, 2) AND touched_at < ?",
        )?;
        for (fetched, days) in [(true, FETCHED_DAYS), (false, UNFETCHED_DAYS)] {
            let keys = expired.query_map((fetched, now() - days * DAY), |row| row.get(0))?;
            for key in keys.collect::<Result<Vec<i64>, _>>()? {
                delete(key)?;
            }
        }

        let mut least_needed = db.prepare_cached(
            "SELECT key FROM record WHERE fetched OR kind <= (SELECT iif(kind = 0, 0, 2) FROM record WHERE key = ?)
             ORDER BY fetched DESC, kind, touched_at, key LIMIT ? OFFSET ?",
        )?;
        let mut kept = 0;
        while bytes_used(db)? > self.most_bytes {
            let keys = least_needed.query_map((newest, PAGE as u32, kept), |row| row.get(0))?;
            let keys = keys.collect::<Result<Vec<i64>, _>>()?;
            for &key in &keys {
                if bytes_used(db)? > self.most_bytes && !delete(key)? {
                    kept += 1;
                }
            }
            if keys.len() < PAGE {
                break;
            }
        }
        Ok(())
    }
}

fn bytes_used(db: &Connection) -> Result<u64> {
    let pragma =
        |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
    Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
}
