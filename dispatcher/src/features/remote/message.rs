//! What the two sides say, a line of JSON each. Both must be the same version, so this is no
//! stable format. Only the greeting is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parcel::Parcel;
use crate::core::json::Json;
use crate::core::outcome::Outcome;
use crate::engine::config::Config;
use crate::resources::store::Log;

/// The far side's first line, before its version. A login shell may have printed anything earlier.
pub const GREETING: &str = "dispatcher-remote ";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A connection can die without closing, so each side speaks this often.
pub const PULSE: Duration = Duration::from_secs(5);
/// After this much silence, the other side is taken to be gone.
pub const SILENCE: Duration = Duration::from_secs(30);

/// What the far side takes over of the near side's [`Config`].
#[derive(Serialize, Deserialize)]
pub struct Settings(usize, bool, bool, u32, Duration);

impl Settings {
    pub fn of(config: &Config) -> Self {
        Self(config.error_chars, config.stats, config.keep_logs, config.max_depth, config.keep_warm)
    }

    pub fn over(self, config: Config) -> Config {
        let Self(error_chars, stats, keep_logs, max_depth, keep_warm) = self;
        Config { error_chars, stats, keep_logs, max_depth, keep_warm, ..config }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Begin(Settings),
    /// Tasks are numbered in order.
    Run(u64, Box<Parcel>),
    Cancel(u64),
    Pulse,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Ended(u64, Box<Outcome>, Option<Log>),
    /// The last task that has arrived, and those that still run. Any other's end has been told.
    Pulse(u64, Vec<u64>),
}

/// A line of its own, whatever something that the login shell started has printed.
pub fn line(message: &impl Serialize) -> String {
    format!("\n{}\n", Json::of(message).as_str())
}
