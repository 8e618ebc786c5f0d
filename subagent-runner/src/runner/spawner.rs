//! The threads that start scripts.
//!
//! Installing a seccomp filter costs a fifth of a shell task, and a filter cannot be removed. So
//! each kind of filter is installed once, on a thread of its own, and scripts inherit it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use super::oversize;
use crate::broker::{Broker, Session, Watch};
use crate::protocol::{Confinement, Launch, Limits};
use crate::sandbox::{self, Variant};
use crate::sys::process::DeadMansSwitch;
use crate::sys::vfork::{self, Exec, Step};

/// A task whose first process is running.
pub struct Started {
    pub pid: Pid,
    pub at: Instant,
    pub limits: Limits,
    pub writable: Vec<OsString>,
    pub watch: Option<Watch>,
}

pub struct Spawners {
    common: Arc<Common>,
    /// Aimed from this thread, since the filter may refuse that to a spawner.
    switch: DeadMansSwitch,
    confined: HashMap<Variant, Spawner>,
}

/// What every start needs, whichever thread makes it.
struct Common {
    descriptors: (u64, u64),
    most_file_bytes: u64,
    most_cpu_seconds: u64,
}

struct Spawner {
    requests: mpsc::Sender<(Launch, Vec<OwnedFd>)>,
    results: mpsc::Receiver<Result<Pid>>,
    broker: Option<Broker>,
}

impl Spawners {
    pub fn new(descriptors: u64) -> nix::Result<Self> {
        let common = Common {
            descriptors: (descriptors, getrlimit(Resource::RLIMIT_NOFILE)?.1),
            most_file_bytes: getrlimit(Resource::RLIMIT_FSIZE)?.0,
            most_cpu_seconds: getrlimit(Resource::RLIMIT_CPU)?.0,
        };
        Ok(Self {
            common: Arc::new(common),
            switch: DeadMansSwitch::new()?,
            confined: HashMap::new(),
        })
    }

    pub fn start(
        &mut self,
        mut launch: Launch,
        fds: Vec<OwnedFd>,
        tmpdir: &Path,
    ) -> Result<Started> {
        let (limits, writable) = (launch.limits, std::mem::take(&mut launch.writable));
        if fds.len() != 3 + usize::from(launch.sandbox.is_some()) {
            bail!("the runner is out of descriptors");
        }
        let Some(confinement) = launch.sandbox.take() else {
            let at = Instant::now();
            let pid = self.common.spawn(&launch, &fds, false)?;
            self.switch.aim(pid);
            return Ok(Started { pid, at, limits, writable, watch: None });
        };
        let spawner = self.spawner_for(&confinement)?;
        let watch = spawner.broker.as_ref().map(|broker| {
            broker.watch(Session::new(confinement, tmpdir, &writable, limits.max_file))
        });
        let at = Instant::now();
        spawner.requests.send((launch, fds))?;
        let pid = spawner.results.recv()??;
        self.switch.aim(pid);
        Ok(Started { pid, at, limits, writable, watch })
    }

    fn spawner_for(&mut self, confinement: &Confinement) -> Result<&Spawner> {
        Ok(match self.confined.entry(Variant::of(confinement)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let spawner = Spawner::new(*entry.key(), Arc::clone(&self.common))
                    .context("cannot set up the sandbox (--no-sandbox runs without it)")?;
                entry.insert(spawner)
            }
        })
    }
}

impl Spawner {
    fn new(variant: Variant, common: Arc<Common>) -> Result<Self> {
        let (requests, incoming) = mpsc::channel::<(Launch, Vec<OwnedFd>)>();
        let (outgoing, results) = mpsc::channel();
        let (ready, confined) = mpsc::channel();
        thread::Builder::new().name("spawner".into()).spawn(move || {
            let _ = ready.send(sandbox::confine_thread(variant));
            for (launch, fds) in incoming {
                // Where signals are checked by group, a script must be unable to join the runner's.
                // Elsewhere a session is spared: the scheduler makes a group for each.
                let _ = outgoing.send(common.spawn(
                    &launch,
                    &fds,
                    !variant.landlock_confines_signals(),
                ));
            }
        })?;
        // The broker starts from this thread, so that it does not inherit the filter.
        let (brokering, listener) = confined.recv()??;
        let broker = listener.map(|listener| Broker::start(listener, brokering)).transpose()?;
        Ok(Self { requests, results, broker })
    }
}

impl Common {
    fn spawn(&self, launch: &Launch, fds: &[OwnedFd], own_session: bool) -> Result<Pid> {
        let file_bytes = oversize::kernel_limit(launch.limits.max_file).min(self.most_file_bytes);
        let mut rlimits = vec![
            (Resource::RLIMIT_NOFILE, self.descriptors.0, self.descriptors.1),
            (Resource::RLIMIT_FSIZE, file_bytes, file_bytes),
        ];
        if let Some(cpu_time) = launch.limits.cpu_time {
            // Only a backstop: it counts each process alone, in whole seconds.
            let seconds = (cpu_time.as_secs() + 2).min(self.most_cpu_seconds);
            rlimits.push((Resource::RLIMIT_CPU, seconds, seconds));
        }
        let exec = Exec {
            program: &launch.program,
            args: &launch.args,
            env: &launch.env,
            cwd: &launch.cwd,
            stdio: [fds[0].as_fd(), fds[1].as_fd(), fds[2].as_fd()],
            rlimits: &rlimits,
            ruleset: fds.get(3).map(AsFd::as_fd),
            own_session,
        };
        vfork::spawn(&exec).map_err(|(step, errno)| {
            let action = match step {
                Step::Clone => "create a process".to_owned(),
                Step::Prepare => "prepare the process".to_owned(),
                Step::EnterDirectory => format!("enter {}", launch.cwd.to_string_lossy()),
                Step::EnterSandbox => "enter the Landlock domain".to_owned(),
                Step::Execute => format!("execute {}", launch.program.to_string_lossy()),
            };
            anyhow!("cannot {action}: {}", errno.desc())
        })
    }
}
