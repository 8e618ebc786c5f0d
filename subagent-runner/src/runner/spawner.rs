//! The threads that start scripts.
//!
//! Installing a seccomp filter costs a fifth of a shell task, and a filter cannot be removed. So
//! each kind of filter is installed once, on a thread of its own, and scripts inherit it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use super::descriptors::Descriptors;
use super::warm::{self, Key, Servers};
use crate::broker::{Broker, Service, Session};
use crate::protocol::{Launch, Limits, REPLIES_FD};
use crate::sandbox::{self, Variant};
use crate::sys::process::{DeadMansSwitch, Rlimit};
use crate::sys::vfork::{self, Exec, Step};
use crate::tree::TaskTree;
use crate::watch::system_files::SystemFiles;

const TOO_MANY_PROCESSES: &str = "too many processes are running; raise `ulimit -u`, or lower -j";

/// A task whose first process is running.
pub struct Started {
    pub pid: Pid,
    pub at: Instant,
    pub limits: Limits,
    /// The paths that it may write without the watch seeing that.
    pub unwatched: Vec<OsString>,
    /// `None` without a sandbox, or without a broker.
    pub service: Option<Service>,
    /// Whether the first process is a fork of a warm interpreter.
    pub was_warm: bool,
}

/// Starts tasks. It keeps one [`Spawner`] for each kind of filter that has been needed.
pub struct Spawners {
    inherited: Inherited,
    tree: TaskTree,
    /// Its group is set from the main thread, because the filter may refuse that call to a spawner.
    switch: DeadMansSwitch,
    confined: HashMap<Variant, Spawner>,
    /// The path rules of the last sandboxed task, with their cache. The rules are long, so the
    /// dispatcher sends them only when they change.
    system_files: Option<Arc<SystemFiles>>,
}

/// The resource limits that the dispatcher was started with. No task gets higher ones.
struct Inherited {
    descriptors: Rlimit,
    file_bytes: u64,
    cpu_seconds: u64,
}

/// A process to start.
struct SpawnRequest {
    program: CString,
    args: Vec<CString>,
    env: Vec<CString>,
    cwd: CString,
    fds: Descriptors,
    rlimits: Vec<Rlimit>,
    own_session: bool,
}

/// A thread that is under one seccomp filter, and starts processes on request.
pub struct Spawner {
    requests: mpsc::Sender<SpawnRequest>,
    results: mpsc::Receiver<Result<Pid>>,
    broker: Option<Arc<Broker>>,
}

impl Spawners {
    pub fn new(descriptors: u64, tree: TaskTree) -> nix::Result<Self> {
        let inherited = Inherited {
            descriptors: (
                Resource::RLIMIT_NOFILE,
                descriptors,
                getrlimit(Resource::RLIMIT_NOFILE)?.1,
            ),
            file_bytes: getrlimit(Resource::RLIMIT_FSIZE)?.0,
            cpu_seconds: getrlimit(Resource::RLIMIT_CPU)?.0,
        };
        Ok(Self {
            inherited,
            tree,
            switch: DeadMansSwitch::new()?,
            confined: HashMap::new(),
            system_files: None,
        })
    }

    /// Starts the task's first process: as a fork of a warm interpreter if possible, or else anew.
    pub fn start(
        &mut self,
        mut launch: Launch,
        fds: Vec<OwnedFd>,
        tmpdir: &Path,
        servers: &mut Servers,
    ) -> Result<Started> {
        let limits = launch.limits;
        if let Some(rules) = launch.sandbox.as_mut().and_then(|sandbox| sandbox.rules.take()) {
            self.system_files = Some(Arc::new(SystemFiles::new(Arc::new(rules))));
        }
        let fds = Descriptors::of(&launch, fds).context("the runner is out of descriptors")?;
        let variant = launch.sandbox.as_ref().map(|sandbox| sandbox.variant);
        let system_files = self.system_files.clone();
        let tree = self.tree.clone();
        let descriptors = self.inherited.descriptors;
        let rlimits = self.inherited.rlimits_for(&limits);
        let spawner = variant.map(|variant| self.spawner_for(variant)).transpose()?;
        let broker = spawner.and_then(|spawner| spawner.broker.as_ref());
        let service = match (broker, launch.sandbox.take()) {
            (Some(broker), Some(confinement)) => {
                let filter = Arc::clone(broker.filter());
                let files = system_files.context("the task came without its rules")?;
                Some(broker.serve(Session::new(filter, files, confinement, limits, tmpdir, tree)))
            }
            _ => None,
        };
        // Before Landlock ABI 6 the broker checks signals by process group, so the script gets its
        // own session to keep it from joining the runner's group. Otherwise that is avoided,
        // because the scheduler sets up a group for each session, which takes time.
        let own_session = variant.is_some_and(|variant| !variant.landlock_confines_signals());
        let spawn = |request: SpawnRequest| match spawner {
            Some(spawner) => {
                spawner.requests.send(request)?;
                spawner.results.recv()?
            }
            None => request.spawn(),
        };

        let fork = launch.warmth.as_ref().and_then(|warmth| {
            let start_server = |key: &Key, socket: OwnedFd| {
                let grouping = if own_session { c"session" } else { c"group" };
                spawn(SpawnRequest {
                    program: key.program.clone(),
                    args: vec![key.program.clone(), warmth.server.clone(), grouping.into()],
                    env: key.env.clone(),
                    cwd: c"/".into(),
                    fds: Descriptors {
                        stdio: [socket.try_clone()?, socket.try_clone()?, socket],
                        replies: None,
                        ruleset: fds.ruleset.as_ref().map(OwnedFd::try_clone).transpose()?,
                    },
                    rlimits: vec![descriptors],
                    own_session,
                })
            };
            let key = Key::of(&launch, warmth, variant);
            let task = warm::Task {
                launch: &launch,
                warmth,
                fds: &fds,
                rlimits: &rlimits,
                service: service.as_ref(),
            };
            servers.run(key, &task, start_server)
        });
        let at = Instant::now();
        let is_watched = service.is_some() && variant.is_some_and(|it| it.watches_files);
        let Launch { program, args, env, cwd, writable, .. } = launch;
        let unwatched = if is_watched { Vec::new() } else { writable };
        let pid = match fork {
            Some(fork) => fork,
            None => {
                if let Some(service) = &service {
                    service.tracer().begin();
                }
                spawn(SpawnRequest { program, args, env, cwd, fds, rlimits, own_session })?
            }
        };
        self.switch.set_group(pid);
        Ok(Started { pid, at, limits, unwatched, service, was_warm: fork.is_some() })
    }

    pub fn spawner_for(&mut self, variant: Variant) -> Result<&Spawner> {
        Ok(match self.confined.entry(variant) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Spawner::new(variant)?),
        })
    }
}

impl Spawner {
    fn new(variant: Variant) -> Result<Self> {
        let (requests, incoming) = mpsc::channel::<SpawnRequest>();
        let (outgoing, results) = mpsc::channel();
        let (ready, confined) = mpsc::channel();
        thread::Builder::new()
            .name("spawner".into())
            .spawn(move || {
                let _ = ready.send(sandbox::confine_thread(variant));
                for request in incoming {
                    let _ = outgoing.send(request.spawn());
                }
            })
            .context(TOO_MANY_PROCESSES)?;
        // The broker starts from this thread, so that it does not inherit the filter.
        let (filter, listener) =
            confined.recv()?.context("cannot set up the sandbox (--no-sandbox runs without it)")?;
        let broker = listener.map(|listener| Broker::start(listener, filter)).transpose();
        let broker = broker.context(TOO_MANY_PROCESSES)?;
        Ok(Self { requests, results, broker })
    }
}

impl Inherited {
    fn rlimits_for(&self, limits: &Limits) -> Vec<Rlimit> {
        let mut rlimits = vec![self.descriptors];
        if let Some(bytes) = limits.file_size_limit() {
            let bytes = bytes.min(self.file_bytes);
            rlimits.push((Resource::RLIMIT_FSIZE, bytes, bytes));
        }
        if let Some(cpu_time) = limits.cpu_time {
            // The meter enforces this limit. The rlimit is only a fallback, because it counts each
            // process separately and in whole seconds.
            let seconds = (cpu_time.as_secs() + 2).min(self.cpu_seconds);
            rlimits.push((Resource::RLIMIT_CPU, seconds, seconds));
        }
        rlimits
    }
}

impl SpawnRequest {
    fn spawn(&self) -> Result<Pid> {
        let exec = Exec {
            program: &self.program,
            args: &self.args,
            env: &self.env,
            cwd: &self.cwd,
            stdio: self.fds.stdio.each_ref().map(AsFd::as_fd),
            also: self.fds.replies.as_ref().map(|pipe| (pipe.as_fd(), REPLIES_FD)),
            rlimits: &self.rlimits,
            ruleset: self.fds.ruleset.as_ref().map(AsFd::as_fd),
            own_session: self.own_session,
        };
        vfork::spawn(&exec).map_err(|(step, errno)| {
            let action = match step {
                Step::Clone if errno == Errno::EAGAIN => return anyhow!(TOO_MANY_PROCESSES),
                Step::Clone => "create a process".to_owned(),
                Step::Prepare => "prepare the process".to_owned(),
                Step::EnterDirectory => format!("enter {}", self.cwd.to_string_lossy()),
                Step::EnterSandbox => "enter the Landlock domain".to_owned(),
                Step::Execute => format!("execute {}", self.program.to_string_lossy()),
            };
            anyhow!("cannot {action}: {}", errno.desc())
        })
    }
}
