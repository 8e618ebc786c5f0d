//! What the two sides say, a line of JSON each. Both must be of the same version, so this is no
//! stable format. Only the greeting is.
//!
//! Each side skips a line that it cannot read, since something that a login shell has started may
//! write on the connection too. The pulses then show which task's message was lost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::core::finish::OutputOptions;
use crate::core::json::Json;
use crate::core::log::Log;
use crate::core::outcome::Outcome;

/// The far side's first line, before its version. A login shell may have printed anything earlier.
pub const GREETING: &str = "dispatcher-remote ";
/// Raise the number whenever a message changes, so that two builds of one version tell each other apart.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 2)");

/// A connection can die without closing, so each side speaks this often.
pub const PULSE_INTERVAL: Duration = Duration::from_secs(5);
/// After this much silence, the other side is taken to be gone.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The part of the near side's configuration that the far side takes over.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Settings {
    pub output: OutputOptions,
    pub max_depth: u32,
    pub keep_warm: Duration,
}

/// Tasks are numbered from 1, in the order in which they are sent.
#[derive(Serialize, Deserialize)]
pub enum ToHost {
    Begin(Settings),
    /// The task is a [`super::packed::PackedTask`]. It is read apart from its number, so that the far
    /// side can say which task it could not read.
    Run(u64, Box<serde_json::value::RawValue>),
    Cancel(u64),
    Pulse {
        last_sent: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromHost {
    Ended(u64, Box<Outcome>, Option<Log>),
    /// A task up to `last_sent` that is not `running` has ended, or has never arrived.
    Pulse {
        last_sent: u64,
        running: Vec<u64>,
    },
}

/// The message on a line of its own, whatever was printed before it.
pub fn line(message: &impl Serialize) -> String {
    format!("\n{}\n", Json::of(message).as_str())
}
