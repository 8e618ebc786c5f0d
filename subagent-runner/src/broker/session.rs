//! One task's grants, and what the broker has refused it.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::stat::fstat;

use crate::lock;
use crate::protocol::Confinement;
use crate::sandbox::{Destination, Host, Network, Refusal, Remedy};
use crate::sys;

const MOST_REFUSALS: usize = 8;
const MOST_MUTED_SOCKETS: usize = 32;

/// A socket that goes nowhere, kept to see later whether the script tried to send on it.
pub struct Muted {
    pub socket: OwnedFd,
    /// The other end of a Unix socket, which is never read.
    pub peer: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Session {
    network: Network,
    sockets: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    pub max_file: u64,
    /// Each listed name is resolved once, so the script is told the addresses that it may use.
    addresses: Mutex<HashMap<String, Vec<IpAddr>>>,
    muted: Mutex<VecDeque<Muted>>,
    refusals: Mutex<Vec<Refusal>>,
}

impl Session {
    pub fn new(
        confinement: Confinement,
        tmpdir: &Path,
        writable: &[OsString],
        max_file: u64,
    ) -> Self {
        let with_tmpdir =
            |paths: &[OsString]| paths.iter().map(PathBuf::from).chain([tmpdir.into()]).collect();
        Self {
            sockets: with_tmpdir(&confinement.sockets),
            writable: with_tmpdir(writable),
            network: confinement.network,
            max_file,
            addresses: Mutex::default(),
            muted: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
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
        let Ok(found) = (name, 0).to_socket_addrs() else { return Vec::new() };
        let found = found.map(|address| address.ip().to_canonical());
        lock(&self.addresses).entry(name.to_owned()).or_insert_with(|| found.collect()).clone()
    }

    /// Decides on a TCP connection. Blocks while listed names are resolved.
    pub fn check_destination(&self, to: SocketAddr) -> nix::Result<()> {
        let (address, port) = (to.ip().to_canonical(), Some(to.port()));
        let leads_there = |host: &Host| match host {
            Host::Address(listed) => *listed == address,
            Host::Name(name) => self.resolve(name).contains(&address),
        };
        let mut listed = self.destinations().iter();
        if listed.any(|d| (d.port.is_none() || d.port == port) && leads_there(&d.host)) {
            return Ok(());
        }
        // A name makes a better hint than one of its addresses.
        let mut hosts = self.destinations().iter().map(|destination| &destination.host);
        let host = hosts.find(|host| leads_there(host)).cloned().unwrap_or(Host::Address(address));
        let wanted = Destination { host, port }.to_string();
        Err(self.refuse(format!("a connection to {wanted}"), Remedy::Destination(wanted)))
    }

    /// A client of `localhost` tries each family in turn, and loses nothing if one answers.
    pub fn forgive_other_loopback(&self, connected: SocketAddr) {
        let port = Some(connected.port());
        let other: IpAddr = match connected.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) => Ipv6Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::LOCALHOST) => Ipv4Addr::LOCALHOST.into(),
            _ => return,
        };
        let remedy =
            Remedy::Destination(Destination { host: Host::Address(other), port }.to_string());
        lock(&self.refusals).retain(|refusal| refusal.remedy != remedy);
    }

    pub fn keep_muted(&self, socket: Muted) {
        let mut muted = lock(&self.muted);
        muted.push_back(socket);
        if muted.len() > MOST_MUTED_SOCKETS {
            muted.pop_front().inspect(|oldest| self.check_unsent(oldest));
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

    fn check_unsent(&self, muted: &Muted) {
        if sys::socket::has_unsent(muted.socket.as_fd()) {
            match muted.peer {
                None => self.refuse("to send a UDP packet", Remedy::Network),
                Some(_) => {
                    self.refuse("to send on a Unix socket without connecting it", Remedy::NoSandbox)
                }
            };
        }
    }

    /// Records a refusal that voids the script's answer, and returns the error to give it.
    pub fn refuse(&self, what: impl Into<String>, remedy: Remedy) -> Errno {
        self.record(Refusal { what: what.into(), remedy, voids_answer: true });
        Errno::EACCES
    }

    /// Records a refusal that matters only if the script fails, and returns the error to give it.
    pub fn refuse_minor(&self, what: impl Into<String>, remedy: Remedy) -> Errno {
        self.record(Refusal { what: what.into(), remedy, voids_answer: false });
        Errno::EPERM
    }

    fn record(&self, refusal: Refusal) {
        let mut refusals = lock(&self.refusals);
        let alike = refusals.iter().filter(|other| other.voids_answer == refusal.voids_answer);
        if alike.count() < MOST_REFUSALS && !refusals.contains(&refusal) {
            refusals.push(refusal);
        }
    }

    pub fn take_refusals(&self) -> Vec<Refusal> {
        lock(&self.muted).drain(..).for_each(|socket| self.check_unsent(&socket));
        std::mem::take(&mut lock(&self.refusals))
    }
}
