//! The messages between the dispatcher and a runner. Both are the same build, so none of this is a
//! stable format.

use std::ffi::{CString, OsString};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sandbox::{Network, PathRules, Variant};
pub use crate::sys::process::Exit;
use crate::tree::Headcount;
use crate::watch::Findings;

/// The `argv[0]` that tells the binary to be a runner.
pub const RUNNER_NAME: &str = "subagent-runner";

/// The descriptor on which a task gets the replies to its calls, if it does not get them on stdin.
pub const REPLIES_FD: i32 = 8;

/// The first message on a runner's socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The runner's part of the dispatcher's scratch directory. It holds the tasks' `TMPDIR`.
    pub slot: OsString,
    /// The soft limit on open descriptors that scripts get. It is the limit that the dispatcher was
    /// started with, before it raised its own.
    pub descriptors: u64,
}

/// From the dispatcher to a runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Starts a task. The message carries stdin, stdout, stderr, any pipe for [`REPLIES_FD`] and,
    /// for a sandboxed task, its Landlock ruleset.
    Launch(Box<Launch>),
    /// Announces a task that needs this filter, so that the runner can install the filter while the
    /// dispatcher builds the ruleset.
    Expect(Variant),
    /// Stops the task. It is ignored if the task has ended in the meantime.
    Stop(Stop),
    /// Names a child of the dispatcher that works for the task, and counts toward its limits.
    AddHelper(i32),
    /// Answers [`Report::Exited`]: whatever is still running may be killed now.
    Release,
}

/// A fully resolved process to start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The file to execute.
    pub program: CString,
    /// The arguments, starting with `argv[0]`.
    pub args: Vec<CString>,
    /// `NAME=VALUE` entries.
    pub env: Vec<CString>,
    /// The working directory.
    pub cwd: CString,
    /// What the process tree may use.
    pub limits: Limits,
    /// Canonical paths that the task may write, besides its `TMPDIR`.
    pub writable: Vec<OsString>,
    /// Whether it gets a pipe at [`REPLIES_FD`].
    pub has_replies_fd: bool,
    /// The sandbox, or `None` to run without one.
    pub sandbox: Option<Confinement>,
    /// Set for Python that may run in a fork of a warm interpreter.
    pub warmth: Option<Warmth>,
}

/// What a runner needs to run a task in a fork of a warm Python interpreter.
#[derive(Debug, Serialize, Deserialize)]
pub struct Warmth {
    /// The script that makes the task's interpreter a server.
    pub server: CString,
    /// The task's `sys.path[0]`.
    pub first_path: CString,
    /// The names of the variables that only the task's own process may see.
    pub private: Vec<String>,
    /// A digest of the task's Landlock rules. Landlock rules only stack, so a fork cannot regain
    /// what its parent lacks. A warm interpreter is reused only if this digest matches.
    pub rules: u64,
    /// How long the server is kept without a task.
    pub lifetime: Duration,
}

/// The part of a sandbox that the filter and the broker enforce.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confinement {
    /// Which filter the task needs.
    pub variant: Variant,
    /// A copy of the task's Landlock rules. `None` means those of the runner's last sandboxed task.
    pub rules: Option<PathRules>,
    /// Where the task may connect.
    pub network: Network,
    /// Canonical paths of Unix sockets or their directories, and abstract names after an `@`.
    pub sockets: Vec<OsString>,
    /// If set, the files that the task uses are listed, except those that it reads under these.
    pub list_files_outside: Option<Vec<OsString>>,
}

/// The limits that a runner enforces, each for the whole process tree.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Wall clock time until SIGTERM.
    pub timeout: Duration,
    /// From SIGTERM to SIGKILL.
    pub grace: Duration,
    /// Bytes of memory held: shared pages count once, and the page cache does not count.
    pub memory: u64,
    /// User and system time, exited children included.
    pub cpu_time: Option<Duration>,
    /// Live processes. It also decides [`Self::max_threads`].
    pub processes: u32,
    /// Bytes in any one file written.
    pub max_file: Option<u64>,
    /// Bytes in the task's `TMPDIR`.
    pub max_disk: u64,
}

impl Limits {
    /// No limits, for a process that the runner only has to clean up after.
    pub fn none(grace: Duration) -> Self {
        let timeout = Duration::from_secs(u32::MAX.into());
        Self {
            timeout,
            grace,
            memory: u64::MAX,
            cpu_time: None,
            processes: u32::MAX,
            max_file: None,
            max_disk: u64::MAX,
        }
    }

    /// The most threads in all processes together. Runtimes such as the JVM start one or more for
    /// each core, so even a task with one process may have many.
    pub fn max_threads(&self) -> u64 {
        const PER_PROCESS: u64 = 16;
        const AT_LEAST: u64 = 512;
        (u64::from(self.processes) * PER_PROCESS).max(AT_LEAST)
    }

    pub(crate) fn max_headcount(&self) -> Headcount {
        const MAX_ZOMBIES: u64 = 4096;
        let processes = u64::from(self.processes);
        Headcount { processes, threads: self.max_threads(), unreaped: processes + MAX_ZOMBIES }
    }

    /// Whether there is anything to measure the process tree against.
    pub(crate) fn need_metering(&self) -> bool {
        self.memory.min(self.max_disk) < u64::MAX
            || self.cpu_time.is_some()
            || self.processes < u32::MAX
    }

    /// The `RLIMIT_FSIZE` that enforces `max_file`. It is one byte more, so that a file of exactly
    /// this size shows that the limit was hit.
    pub(crate) fn file_size_limit(&self) -> Option<u64> {
        self.max_file.map(|bytes| bytes.saturating_add(1))
    }
}

/// A limit that a task exceeded, named as the task's field is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Memory.
    Memory,
    /// CPU time.
    CpuTime,
    /// Live processes, or their threads.
    Processes,
    /// Bytes on stdout and stderr together.
    MaxOutput,
    /// Bytes in one file.
    MaxFile,
    /// Bytes in the `TMPDIR`.
    MaxDisk,
    /// Bytes in the result.
    MaxResult,
    /// Tool calls.
    MaxCalls,
    /// Requests to a model.
    MaxTurns,
    /// A model's tokens.
    MaxTokens,
}

/// Why a task was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// It ran out of wall clock time.
    Timeout,
    /// It was silent for too long.
    Stalled,
    /// It was cancelled.
    Cancelled,
    /// It used too much of something.
    Limit(Limit),
}

/// From a runner to the dispatcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The first process has exited and others remain, which may hold the pipes open.
    Exited,
    /// Every process of the task has ended.
    Ended(Box<Ending>),
    /// The process could not be started, for this reason.
    NotStarted(String),
}

/// All that a runner knows about a finished task.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// How the first process ended. It is `None` if even SIGKILL did not end the process in time,
    /// as happens on a dead network mount.
    pub exit: Option<Exit>,
    /// The first reason for which the task was stopped, or a limit that it was found to have
    /// exceeded after it ended.
    pub stop: Option<Stop>,
    /// Whether leftover processes were killed before [`Command::Release`] came. If so, the pipes
    /// may have closed before all output was written.
    pub drain_cut: bool,
    /// Wall clock time of the first process.
    pub elapsed: Duration,
    /// CPU time of the tree.
    pub cpu_time: Duration,
    /// The most resident memory seen.
    pub peak_bytes: u64,
    /// What the broker saw.
    pub findings: Findings,
    /// The names of the processes that were killed because the first one had exited.
    pub killed: Vec<String>,
    /// Whether the runner can take another task: no process is left, and the `TMPDIR` is clean.
    pub reusable: bool,
    /// Whether the task ran in a fork of a warm Python interpreter.
    pub was_warm: bool,
}
