//! Warm Python: interpreters that a runner keeps, each of which forks once for every task.
//!
//! ```text
//! runner ── server ── fork (waits for a task, and becomes its first process)
//! ```
//!
//! A *server* is such an interpreter. It is started as a task would be, in the same sandbox. It
//! reaps its fork and reports how the fork ended. A task's orphans are still reparented to the
//! runner. If anything fails before the fork reports that it is running, the script has not begun,
//! so the runner starts the task cold.
//!
//! The runner sends a fork three 32-bit lengths and the number of the descriptor for replies, or 0,
//! with the task's descriptors attached. Then come three blocks of C strings: the working directory
//! and `sys.path[0]`, the arguments, and the environment. The server and the fork reply with records of four 64-bit integers: see [`Record`].

use std::collections::VecDeque;
use std::ffi::CString;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{MsgFlags, recv};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::descriptors::Descriptors;
use crate::broker::Service;
use crate::protocol::{Launch, REPLIES_FD, Warmth};
use crate::sandbox::Variant;
use crate::sys::process::{self, Reaped, Rlimit};
use crate::tree::{self, Fork, Process, TaskTree};
use crate::wire::Outgoing;

const MAX_SERVERS: usize = 2;
/// How many keys are remembered, in order to notice when one comes again.
const MAX_SEEN_KEYS: usize = 8;
/// How long a server may take to start, or to import what the last task missed.
const SERVER_TIMEOUT: Duration = Duration::from_secs(2);

/// All that a server is started with. Tasks with equal keys can share one.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub program: CString,
    pub env: Vec<CString>,
    sandbox: Option<(Variant, u64)>,
}

impl Key {
    pub fn of(launch: &Launch, warmth: &Warmth, variant: Option<Variant>) -> Self {
        let is_shared = |entry: &&CString| {
            let name = entry.as_bytes().split(|&byte| byte == b'=').next();
            !warmth.private.iter().any(|private| name == Some(private.as_bytes()))
        };
        Self {
            program: launch.program.clone(),
            env: launch.env.iter().filter(is_shared).cloned().collect(),
            sandbox: variant.map(|variant| (variant, warmth.rules)),
        }
    }
}

/// A task that is to be handed to a fork.
pub struct Task<'a> {
    pub launch: &'a Launch,
    pub warmth: &'a Warmth,
    pub fds: &'a Descriptors,
    pub rlimits: &'a [Rlimit],
    pub service: Option<&'a Service>,
}

enum Record {
    /// A fork waits for a task.
    Ready(Pid),
    /// It is about to run the script, and has closed the socket.
    Running,
    /// The server has reaped it.
    Exited(Reaped),
}

struct Server {
    key: Key,
    pid: Pid,
    socket: UnixStream,
    tree: TaskTree,
    /// The fork that is running a task.
    task: Option<Pid>,
    has_served: bool,
    last_used: Instant,
    lifetime: Duration,
}

/// The warm interpreters of one runner.
pub struct Servers {
    tree: TaskTree,
    /// The most recently used comes first.
    kept: VecDeque<Server>,
    /// The keys of recent tasks, each with whether a server for it is worth starting. It is not if
    /// one has failed before it ran any task.
    seen: VecDeque<(Key, bool)>,
    last: Option<Key>,
}

impl Servers {
    pub fn new(tree: TaskTree) -> Self {
        Self { tree, kept: VecDeque::new(), seen: VecDeque::new(), last: None }
    }

    /// Runs the task in a fork if its key has come before, and returns the fork's pid. `None` means
    /// that the task must start cold. `start` starts a new server on the given socket.
    pub fn run(
        &mut self,
        key: Key,
        task: &Task<'_>,
        start: impl FnOnce(&Key, OwnedFd) -> Result<Pid>,
    ) -> Option<Pid> {
        let has_room = self.kept.len() < MAX_SERVERS;
        let is_repeat = self.last.as_ref() == Some(&key);
        self.last = Some(key.clone());
        let known = self.kept.iter().position(|server| server.key == key);
        let mut server = match known.and_then(|index| self.kept.remove(index)) {
            Some(server) => server,
            // Evict a server only for a key that comes twice in a row. Otherwise keys that
            // alternate would each start a server, only to lose it to the next.
            None if self.seen.contains(&(key.clone(), true)) && (has_room || is_repeat) => {
                self.kept.truncate(MAX_SERVERS - 1);
                Server::start(key, self.tree.clone(), start).ok()?
            }
            None => {
                self.remember(key);
                return None;
            }
        };
        server.lifetime = task.warmth.lifetime;
        let Ok(fork) = server.hand_over(task) else {
            if let Some((_, is_worthwhile)) =
                self.seen.iter_mut().find(|(key, _)| *key == server.key)
            {
                *is_worthwhile = server.has_served;
            }
            return None;
        };
        self.kept.push_front(server);
        Some(fork)
    }

    fn remember(&mut self, key: Key) {
        if self.seen.iter().all(|(seen, _)| *seen != key) {
            self.seen.truncate(MAX_SEEN_KEYS - 1);
            self.seen.push_front((key, true));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Ends the servers that have been idle for too long. Returns the time until the next one
    /// expires.
    pub fn expire(&mut self) -> Option<Duration> {
        let left = |server: &Server| server.lifetime.checked_sub(server.last_used.elapsed());
        self.kept.retain(|server| left(server).is_some());
        self.kept.iter().map(|server| left(server).unwrap_or_default()).min()
    }

    fn busy(&self) -> Option<&Server> {
        self.kept.front().filter(|server| server.task.is_some())
    }

    /// The socket that becomes readable when the first process of a warm task has ended.
    pub fn exit_socket(&self) -> Option<BorrowedFd<'_>> {
        self.busy().map(|server| server.socket.as_fd())
    }

    /// How the first process of a warm task ended, once its server has said so.
    pub fn take_exit(&mut self) -> Option<Reaped> {
        let server = self.kept.front_mut()?;
        let fork = server.task?;
        let mut bytes = [0; Record::BYTES];
        let received = recv(server.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT);
        match received.map(|length| (length, Record::decode(bytes, fork))) {
            Err(Errno::EAGAIN) => None,
            Ok((Record::BYTES, Ok(Record::Exited(reaped)))) => {
                server.task = None;
                server.last_used = Instant::now();
                self.tree.set_running_fork(None);
                Some(reaped)
            }
            // The server is broken, so drop it. Its fork dies with it, and the runner reaps that.
            _ => {
                self.kept.pop_front();
                None
            }
        }
    }

    /// Ends the server of a task that is still running, which makes the task our own child.
    pub fn abandon_task(&mut self) {
        if self.busy().is_some() {
            self.kept.pop_front();
        }
    }

    /// Returns whether the child that has just been reaped was a server.
    pub fn forget(&mut self, reaped: Pid) -> bool {
        let was_server = self.tree.remove_server(reaped);
        self.kept.retain(|server| server.pid != reaped);
        was_server
    }
}

impl Server {
    fn start(
        key: Key,
        tree: TaskTree,
        start: impl FnOnce(&Key, OwnedFd) -> Result<Pid>,
    ) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(SERVER_TIMEOUT))?;
        socket.set_write_timeout(Some(SERVER_TIMEOUT))?;
        let pid = start(&key, theirs.into())?;
        tree.add_server(pid);
        Ok(Self {
            key,
            pid,
            socket,
            tree,
            task: None,
            has_served: false,
            last_used: Instant::now(),
            lifetime: Duration::ZERO,
        })
    }

    fn next_record(&mut self) -> Result<Record> {
        let mut bytes = [0; Record::BYTES];
        self.socket.read_exact(&mut bytes)?;
        Record::decode(bytes, self.pid)
    }

    /// Gives the task to the server's waiting fork, and returns the fork's pid.
    fn hand_over(&mut self, task: &Task<'_>) -> Result<Pid> {
        let Task { launch, warmth, fds, rlimits, service } = task;
        let Record::Ready(fork) = self.next_record()? else { bail!("no fork is waiting") };
        ensure!(Process::read(fork).is_some_and(|fork| fork.parent == self.pid), "not its fork");
        if let Some(service) = service {
            // The sandbox may have refused something to Python's start-up code. A cold start
            // reports that for every task, but a server would report it only for its first.
            ensure!(!service.has_refused_anything(), "the sandbox refused start-up code something");
            service.tracer().begin();
        }
        for &limit in *rlimits {
            process::set_limit_of(fork, limit)?;
        }
        Outgoing::raw(request(launch, warmth)?, &fds.all()).send(self.socket.as_fd())?;
        // A script must not run twice. Once the socket is shut, a fork that is late cannot begin.
        let answer = self.next_record().or_else(|_| {
            self.socket.shutdown(Shutdown::Read)?;
            self.next_record()
        });
        let Record::Running = answer? else { bail!("the fork has declined") };
        self.task = Some(fork);
        self.has_served = true;
        self.tree.set_running_fork(Some(Fork { server: self.pid, pid: fork }));
        Ok(fork)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.task.is_some() {
            self.tree.set_running_fork(None);
        }
        if !self.tree.remove_server(self.pid) {
            return;
        }
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
        // The server's fork is now the runner's child. If it runs a task, the supervisor reaps it.
        if self.task.is_none() {
            for orphan in self.tree.roots() {
                tree::kill_child(orphan);
                let _ = waitpid(orphan, None);
            }
        }
    }
}

impl Record {
    const BYTES: usize = 4 * size_of::<i64>();

    fn decode(bytes: [u8; Self::BYTES], fork: Pid) -> Result<Self> {
        let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
        Ok(match word(0) {
            1 => Self::Ready(Pid::from_raw(word(1).try_into()?)),
            2 => Self::Running,
            3 => Self::Exited(Reaped {
                pid: fork,
                exit: process::exit_of(word(1).try_into()?),
                cpu_time: Duration::from_micros(word(2).try_into()?),
                peak_bytes: u64::try_from(word(3))?.saturating_mul(1024),
            }),
            _ => bail!("the server has printed something"),
        })
    }
}

/// Encodes a task for a fork, in the format that the module's documentation describes.
fn request(launch: &Launch, warmth: &Warmth) -> io::Result<Vec<u8>> {
    let directories = [launch.cwd.clone(), warmth.first_path.clone()];
    let mut lengths = Vec::new();
    let mut strings = Vec::new();
    for block in [&directories[..], &launch.args, &launch.env] {
        let before = strings.len();
        for string in block {
            strings.extend_from_slice(string.as_bytes_with_nul());
        }
        let length = u32::try_from(strings.len() - before).map_err(io::Error::other)?;
        lengths.extend(length.to_ne_bytes());
    }
    let replies_fd = if launch.has_replies_fd { REPLIES_FD } else { 0 };
    Ok([&lengths[..], &replies_fd.to_ne_bytes(), &strings].concat())
}
