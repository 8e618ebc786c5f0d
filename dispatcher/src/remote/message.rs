//! What the two sides say, a line of JSON each. Both must be the same version, so this is no
//! stable format. Only the greeting is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parcel::Parcel;
use crate::Outcome;
use crate::state::Log;

/// The far side's first line, before its version. A login shell may have printed anything earlier.
pub const GREETING: &str = "dispatcher-remote ";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A connection can die without closing, so each side speaks this often.
pub const PULSE: Duration = Duration::from_secs(5);
/// After this much silence, the other side is taken to be gone.
pub const SILENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes first.
    Settings {
        error_chars: usize,
        stats: bool,
        keep_logs: bool,
        max_depth: u32,
        keep_warm: Duration,
    },
    Run(u64, Box<Parcel>),
    Cancel(u64),
    Pulse,
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Ended(u64, Box<Outcome>, Option<Log>),
    Pulse,
}
