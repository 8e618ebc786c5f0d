//! What the sandbox refused, and the grant that would have allowed it.

use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One thing that a script tried, that the sandbox refused, and that would have worked outside.
///
/// It prints as the act and its subject, as in `read /root/.pgpass`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    /// What the script tried to do.
    pub act: Act,
    /// What it tried that on: a canonical path, a host, a process or the name of a call.
    pub subject: String,
    /// The narrowest grant that allows it.
    pub remedy: Remedy,
}

/// The kinds of thing that the sandbox refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Act {
    /// Reading a file.
    Read,
    /// Any change to a file: making, removing, linking and renaming it too.
    Write,
    /// Running a program.
    Execute,
    /// Connecting to a host or to a Unix socket.
    Connect,
    /// Looking up a host's name.
    Resolve,
    /// Binding a socket, or listening on it.
    Listen,
    /// Sending a signal to a process outside the task.
    Signal,
    /// Tracing such a process, or changing its limits or its priority.
    Control,
    /// Making a system call.
    Call,
    /// Anything else. The subject says what in words, as in `a raw socket`.
    Use,
}

/// A grant, as the command line would give it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Remedy {
    /// `--allow-read PATH`
    Read(OsString),
    /// `--allow-read PATH`, for each of several files
    ReadEach(Vec<OsString>),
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
    /// A flag that is not the sandbox's own, such as `--allow-tool http`.
    Flag(String),
}

impl Refusal {
    /// A refusal to `act` on `subject`, which `remedy` would have allowed.
    pub fn new(act: Act, subject: impl fmt::Display, remedy: Remedy) -> Self {
        Self { act, subject: subject.to_string(), remedy }
    }

    /// The words that complete "the sandbox refused ...".
    pub fn phrase(&self) -> String {
        let subject = &self.subject;
        match self.act {
            Act::Connect => format!("a connection to {subject}"),
            Act::Resolve => format!("to look up {subject}"),
            Act::Listen => format!("to listen on {subject}"),
            Act::Call => format!("the system call {subject}"),
            Act::Use => subject.clone(),
            Act::Read | Act::Write | Act::Execute | Act::Signal | Act::Control => {
                format!("to {self}")
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.act {
            Act::Read => "read",
            Act::Write => "write",
            Act::Execute => "execute",
            Act::Connect => "connect",
            Act::Resolve => "resolve",
            Act::Listen => "listen",
            Act::Signal => "signal",
            Act::Control => "control",
            Act::Call => "call",
            Act::Use => "use",
        };
        write!(out, "{verb} {}", self.subject)
    }
}
