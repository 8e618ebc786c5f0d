//! What the sandbox refused, and the grant that would have allowed it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// One thing that a script tried and may not do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// Completes "the sandbox refused ...".
    pub what: String,
    /// The narrowest grant that allows it.
    pub remedy: Remedy,
    /// Whether the script's answer is void even if it exits 0, as after a refused connection.
    pub voids_answer: bool,
}

/// A grant, as the command line would give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    /// `--allow-read PATH`
    Read(OsString),
    /// `--allow-write PATH`
    Write(OsString),
    /// `--allow-socket PATH`
    Socket(OsString),
    /// `--allow-net=HOST[:PORT]`
    Destination(String),
    /// `--allow-net`
    Network,
    /// `--no-sandbox`
    NoSandbox,
}
