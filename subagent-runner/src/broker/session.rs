//! One task's grants, and what the broker has seen of it.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;
use nix::sys::stat::fstat;

use super::forks::Forks;
use super::terminals::Terminals;
use super::{Reply, Tracer, wake_supervisor};
use crate::protocol::{Confinement, Limit, Limits};
use crate::sandbox::{Act, Destination, Filter, Host, Network, PathRules, Refusal, Remedy};
use crate::tree::TaskTree;
use crate::watch::system_files::{SystemFiles, Use};
use crate::watch::wider_remedy::Listings;
use crate::watch::{Coverage, Findings, Oversize, RefusalLog, UsedFiles};
use crate::{lock, sys};

const MAX_MUTED_SOCKETS: usize = 32;

/// A socket that goes nowhere, kept to see later whether the script tried to send on it.
pub struct MutedSocket {
    pub socket: OwnedFd,
    /// The other end of a Unix socket, which is never read.
    pub peer: Option<OwnedFd>,
}

pub struct Session {
    pub(super) filter: Arc<Filter>,
    pub(super) rules: Arc<PathRules>,
    /// `None` when the task's reads are listed, since each of them must then be looked at.
    pub(super) system_files: Option<Arc<SystemFiles>>,
    pub(super) limits: Limits,
    pub(super) tree: TaskTree,
    pub(super) tracer: Tracer,
    pub(super) terminals: Terminals,
    pub(super) listings: Mutex<Listings>,
    pub(super) forks: Mutex<Forks>,
    /// `None` without a `max_file`.
    oversize: Option<Mutex<Oversize>>,
    network: Network,
    sockets: Vec<PathBuf>,
    /// Each listed name is resolved once, so the script is told the addresses that it may use.
    addresses: Mutex<HashMap<String, Vec<IpAddr>>>,
    muted: Mutex<VecDeque<MutedSocket>>,
    /// For each thread, a call that the broker carried out, but whose result it could not deliver
    /// because a signal had interrupted the caller.
    undelivered: Mutex<HashMap<u32, (libc::seccomp_data, Reply)>>,
    refusals: Mutex<RefusalLog>,
    used_files: Mutex<Option<UsedFiles>>,
    has_unseen_calls: AtomicBool,
    exceeded_limit: OnceLock<Limit>,
}

impl Session {
    pub fn new(
        filter: Arc<Filter>,
        system_files: Arc<SystemFiles>,
        confinement: Confinement,
        limits: Limits,
        tmpdir: &Path,
        tree: TaskTree,
    ) -> Self {
        let sockets = confinement.sockets.into_iter().map(PathBuf::from).chain([tmpdir.into()]);
        let used_files =
            confinement.list_files_outside.map(|background| UsedFiles::new(background, tmpdir));
        Self {
            tracer: Tracer::new(Arc::clone(&filter), tree.clone()),
            tree,
            filter,
            rules: Arc::clone(system_files.rules()),
            system_files: used_files.is_none().then_some(system_files),
            limits,
            terminals: Terminals::default(),
            listings: Mutex::default(),
            forks: Mutex::default(),
            oversize: limits.file_size_limit().map(|bytes| Oversize::new(bytes).into()),
            network: confinement.network,
            sockets: sockets.collect(),
            addresses: Mutex::default(),
            muted: Mutex::default(),
            undelivered: Mutex::default(),
            refusals: Mutex::default(),
            used_files: Mutex::new(used_files),
            has_unseen_calls: AtomicBool::new(false),
            exceeded_limit: OnceLock::new(),
        }
    }

    /// `path` is canonical, or an abstract name after an `@`.
    pub fn can_use_socket(&self, path: &Path) -> bool {
        self.sockets.iter().any(|root| path == root || root.is_absolute() && path.starts_with(root))
    }

    pub fn network_is_open(&self) -> bool {
        self.network == Network::Open
    }

    fn destinations(&self) -> &[Destination] {
        match &self.network {
            Network::Only(destinations) => destinations,
            Network::Open => &[],
        }
    }

    pub fn listed_names(&self) -> impl Iterator<Item = &str> {
        self.destinations().iter().filter_map(|destination| match &destination.host {
            Host::Name(name) => Some(name.as_str()),
            Host::Address(_) => None,
        })
    }

    /// Blocks while the name is resolved. A failure is not remembered.
    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        if let Some(known) = lock(&self.addresses).get(name) {
            return known.clone();
        }
        let found = Host::look_up(name);
        if found.is_empty() {
            return found;
        }
        lock(&self.addresses).entry(name.to_owned()).or_insert(found).clone()
    }

    /// Decides on a TCP connection. Blocks while listed names are resolved.
    pub fn check_destination(&self, to: SocketAddr) -> nix::Result<()> {
        let address = to.ip().to_canonical();
        let port = Some(to.port());
        if self.network.allows(to, |name| self.resolve(name)) {
            return Ok(());
        }
        let leads_there = |host: &Host| host.leads_to(address, |name| self.resolve(name));
        // A name makes a better hint than one of its addresses.
        let mut hosts = self.destinations().iter().map(|destination| &destination.host);
        let host = hosts.find(|host| leads_there(host)).cloned().unwrap_or(Host::Address(address));
        let wanted = Destination { host, port }.to_string();
        Err(self.refuse(Refusal::new(Act::Connect, &wanted, Remedy::Destination(wanted.clone()))))
    }

    /// A client of `localhost` tries both `::1` and `127.0.0.1`. Once one of them has connected, a
    /// refusal of the other does not matter.
    pub fn forget_refusal_of_other_loopback(&self, connected: SocketAddr) {
        let port = Some(connected.port());
        let other: IpAddr = match connected.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => Ipv6Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::LOCALHOST) => Ipv4Addr::LOCALHOST.into(),
            _ => return,
        };
        let remedy =
            Remedy::Destination(Destination { host: Host::Address(other), port }.to_string());
        lock(&self.refusals).forget(|refusal| refusal.remedy == remedy);
    }

    pub fn keep_muted(&self, socket: MutedSocket) {
        let mut muted = lock(&self.muted);
        muted.push_back(socket);
        if muted.len() > MAX_MUTED_SOCKETS
            && let Some(oldest) = muted.pop_front()
        {
            self.check_unsent(&oldest);
        }
    }

    pub fn muted_socket(&self, inode: u64) -> Option<OwnedFd> {
        let is_it = |socket: &&OwnedFd| fstat(socket).is_ok_and(|stat| stat.st_ino == inode);
        lock(&self.muted)
            .iter()
            .filter(|muted| muted.peer.is_none())
            .map(|muted| &muted.socket)
            .find(is_it)?
            .try_clone()
            .ok()
    }

    fn check_unsent(&self, muted: &MutedSocket) {
        if sys::socket::has_unsent(muted.socket.as_fd()) {
            self.refuse(match muted.peer {
                None => Refusal::new(Act::Use, "UDP", Remedy::Network),
                Some(_) => {
                    Refusal::new(Act::Use, "a Unix socket that is not connected", Remedy::NoSandbox)
                }
            });
        }
    }

    /// Keeps the answer to a call that has taken effect, so that its restart does not repeat it.
    pub(super) fn keep_undelivered(&self, call: &libc::seccomp_notif, reply: Reply) {
        lock(&self.undelivered).insert(call.pid, (call.data, reply));
    }

    /// The answer that was kept for this call, if it is a restart.
    pub(super) fn take_undelivered(&self, call: &libc::seccomp_notif) -> Option<Reply> {
        let (earlier, reply) = lock(&self.undelivered).remove(&call.pid)?;
        let identity = |data: libc::seccomp_data| (data.nr, data.instruction_pointer, data.args);
        (identity(earlier) == identity(call.data)).then_some(reply)
    }

    /// Records a refusal, and returns the error that most refused calls get.
    pub fn refuse(&self, refusal: Refusal) -> Errno {
        lock(&self.refusals).add(refusal);
        Errno::EACCES
    }

    pub fn has_refused_anything(&self) -> bool {
        !lock(&self.refusals).listed().is_empty()
    }

    /// Whether this use of `path` has just been found to need no report.
    pub fn knows_system_file(&self, path: &Path, usage: Use) -> bool {
        self.system_files.as_ref().is_some_and(|files| files.contains(path, usage))
    }

    /// Call it when this use of `path`, which leads to `file`, needed no report.
    pub fn note_system_file(&self, path: &Path, file: Option<&Path>, usage: Use) {
        if let Some(files) = &self.system_files {
            files.add(path, file, usage);
        }
    }

    pub fn note_unseen_call(&self) {
        self.has_unseen_calls.store(true, Relaxed);
    }

    pub fn note_read(&self, file: &Path) {
        if let Some(used) = &mut *lock(&self.used_files) {
            used.add_read(file);
        }
    }

    /// Call it before a call that may change the file.
    pub fn note_touched(&self, file: &Path) {
        if let Some(used) = &mut *lock(&self.used_files) {
            used.add_touched(file);
        }
        self.note_for_max_file(|oversize| oversize.add_written(file));
    }

    pub fn note_for_max_file(&self, note: impl FnOnce(&mut Oversize)) {
        if let Some(oversize) = &self.oversize {
            note(&mut lock(oversize));
        }
    }

    /// Has the supervisor kill the task, which has tried to go past this limit.
    pub fn stop_at(&self, limit: Limit) {
        self.exceeded_limit.get_or_init(|| limit);
        wake_supervisor();
    }

    pub fn exceeded_limit(&self) -> Option<Limit> {
        self.exceeded_limit.get().copied()
    }

    pub fn take_findings(&self) -> Findings {
        for socket in lock(&self.muted).drain(..) {
            self.check_unsent(&socket);
        }
        let is_partial = self.has_unseen_calls.load(Relaxed);
        let saw_every_file = self.filter.variant.watches_files && !is_partial;
        let used_files = lock(&self.used_files).take();
        Findings {
            coverage: if is_partial { Coverage::Partial } else { Coverage::Whole },
            refusals: std::mem::take(&mut lock(&self.refusals)),
            files: used_files.map(|used| used.into_lists(saw_every_file)).unwrap_or_default(),
            hit_max_file: self.oversize.as_ref().is_some_and(|it| lock(it).was_hit()),
        }
    }
}
