//! Creating, connecting and serving sockets on a script's behalf.

use std::ffi::OsStr;
use std::fmt::Display;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, SockType, SockaddrStorage, UnixAddr, sockopt};
use nix::unistd::AccessFlags;
use rustix::net::AddressFamily;
use rustix::net::sockopt::socket_domain;
use rustix::thread::CapabilitySet;

use super::caller::{Caller, Pinned};
use super::{Answer, Reply, datagram, entries, errno, in_background, privileges};
use crate::sandbox::{Act, Refusal, Remedy};
use crate::watch::resolve::{LastLink, Resolved};
use crate::watch::{files, harmless};
use crate::{procfs, sys};

const DNS_PORT: u16 = 53;

/// A `sockaddr` that has been copied out of the script.
enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    /// The name with an `@` in place of its leading zero byte.
    Abstract(PathBuf),
    Other,
}

impl Address {
    fn parse(bytes: &[u8]) -> Self {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
            bytes.get(at..)?.first_chunk().copied()
        }
        let internet = |family| {
            let port = u16::from_be_bytes(field(bytes, 2)?);
            Some(Self::Internet(match family {
                libc::AF_INET => (field::<4>(bytes, 4)?, port).into(),
                _ => (field::<16>(bytes, 8)?, port).into(),
            }))
        };
        let path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        match (field(bytes, 0).map(|family| i32::from(u16::from_ne_bytes(family))), bytes.get(2..))
        {
            (Some(family @ (libc::AF_INET | libc::AF_INET6)), _) => {
                internet(family).unwrap_or(Self::Other)
            }
            (Some(libc::AF_UNIX), Some([0, name @ ..])) => {
                Self::Abstract(path(&[b"@", name].concat()))
            }
            (Some(libc::AF_UNIX), Some(name @ [_, ..])) => {
                Self::Path(path(name.split(|&byte| byte == 0).next().unwrap_or(name)))
            }
            _ => Self::Other,
        }
    }
}

fn refuse(caller: &Caller, act: Act, subject: impl Display, remedy: Remedy) -> Errno {
    caller.session.refuse(Refusal::new(act, subject, remedy))
}

fn address_argument(caller: &Caller) -> nix::Result<Vec<u8>> {
    let length = usize::try_from(caller.int(2)).map_err(|_| Errno::EINVAL)?;
    if length > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::EINVAL);
    }
    caller.bytes(1, length).map_err(|errno| match errno {
        Errno::EPERM => {
            refuse(caller, Act::Use, "sockets in an undumpable process", Remedy::NoSandbox)
        }
        other => other,
    })
}

/// `socket`, for the kinds that can send without `connect`.
pub fn create(caller: &Caller) -> Answer {
    let family = caller.int(0);
    let flags = caller.int(1);
    let protocol = caller.int(2);
    let socket = match (family, flags & 0xf, protocol) {
        (libc::AF_UNIX, ..) => datagram::unconnectable_socket(caller, flags)?,
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
            datagram::muted_udp(caller, family, flags)?
        }
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, _) => {
            // If the machine refuses it anyway, as it may for ping, that is the true answer.
            datagram::open(family, flags, protocol)?;
            return Err(refuse(caller, Act::Use, "a datagram socket", Remedy::Network));
        }
        _ if privileges::would_hold(caller, CapabilitySet::NET_RAW) => {
            return Err(refuse(caller, Act::Use, "a raw socket", Remedy::NoSandbox));
        }
        _ => return Err(Errno::EPERM),
    };
    caller.return_descriptor(socket.as_fd(), flags & libc::SOCK_CLOEXEC != 0)
}

pub fn connect(caller: &Caller) -> Answer {
    let bytes = address_argument(caller)?;
    let session = &caller.session;
    match Address::parse(&bytes) {
        Address::Path(path) => {
            let target = caller.pin(libc::AT_FDCWD, &path, true)?;
            connect_unix(
                caller,
                &target.location()?,
                UnixAddr::new(&target.handle())?,
                Some(target),
            )
        }
        Address::Abstract(name) => {
            connect_unix(caller, &name, UnixAddr::new_abstract(&bytes[3..])?, None)
        }
        address => match (caller.socket(caller.int(0))?, address) {
            (Some(socket), address) => connect_other(caller, socket, address, bytes),
            // The filter lets no connectable Unix socket exist here, so any address is safe.
            (None, _) if session.network_is_open() => Ok(Reply::Resume),
            // This machine cannot grant single hosts.
            (None, Address::Internet(to)) => Err(refuse(caller, Act::Connect, to, Remedy::Network)),
            (None, _) => Err(Errno::EACCES),
        },
    }
}

fn connect_unix(caller: &Caller, name: &Path, to: UnixAddr, pinned: Option<Pinned>) -> Answer {
    let session = &caller.session;
    let granted = session.can_use_socket(name);
    if !granted && harmless::is_name_service(name) {
        return Err(Errno::ENOENT);
    }
    let socket = caller.socket(caller.int(0))?;
    let remedy = if socket.is_some() { Remedy::Socket(name.into()) } else { Remedy::NoSandbox };
    let Some(socket) = socket.filter(|_| granted) else {
        check_could_connect(name, pinned.as_ref())?;
        return Err(refuse(caller, Act::Connect, name.display(), remedy));
    };
    if datagram::is_unconnectable(&socket) {
        return datagram::relay(caller, &socket, &to);
    }
    finish_connect(caller, may_block(&socket)?, move |_| {
        let _keeps_the_handle_valid = &pinned;
        socket::connect(socket.as_raw_fd(), &to)
    })
}

/// Returns the error that the connection would get without the sandbox, as far as that can be told
/// without connecting.
fn check_could_connect(name: &Path, file: Option<&Pinned>) -> nix::Result<()> {
    match file {
        Some(file) if !files::user_can(&file.handle(), AccessFlags::W_OK) => Err(Errno::EACCES),
        Some(file) if !file.metadata()?.file_type().is_socket() => Err(Errno::ECONNREFUSED),
        Some(_) => Ok(()),
        None => {
            // The kernel lists an abstract name with an `@` for each zero byte.
            let listed =
                name.as_os_str().as_bytes().iter().map(|&byte| if byte == 0 { b'@' } else { byte });
            let line_end: Vec<u8> = [b' '].into_iter().chain(listed).chain([b'\n']).collect();
            let is_absent = procfs::read_proc("/proc/net/unix")
                .is_some_and(|table| !table.windows(line_end.len()).any(|part| part == line_end));
            if is_absent { Err(Errno::ECONNREFUSED) } else { Ok(()) }
        }
    }
}

fn connect_other(caller: &Caller, socket: OwnedFd, address: Address, bytes: Vec<u8>) -> Answer {
    let session = &caller.session;
    let is_stream = socket::getsockopt(&socket, sockopt::SockType)? == SockType::Stream;
    let destination = match address {
        _ if session.network_is_open() => None,
        Address::Internet(to) if is_stream => Some(to),
        Address::Internet(to)
            if to.port() == DNS_PORT && super::dns::is_system_resolver(to.ip()) =>
        {
            return datagram::answer_lookups(caller, &socket);
        }
        // A muted socket may connect, as `getaddrinfo` does to rank addresses: nothing is sent.
        // Any other address disconnects, reaches the kernel by netlink, or is an error.
        _ => None,
    };
    let resolves = destination.is_some() && session.listed_names().next().is_some();
    finish_connect(caller, resolves || is_stream && may_block(&socket)?, move |caller| {
        if let Some(to) = destination {
            caller.session.check_destination(to)?;
        }
        let connected = sys::socket::connect(socket.as_fd(), &bytes);
        // On loopback, even a connection that does not block is made by now.
        if let Some(to) = destination
            && socket::getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok()
        {
            caller.session.forget_refusal_of_other_loopback(to);
        }
        connected
    })
}

fn may_block(socket: &OwnedFd) -> nix::Result<bool> {
    Ok(fcntl(socket, FcntlArg::F_GETFL)? & OFlag::O_NONBLOCK.bits() == 0)
}

fn finish_connect(
    caller: &Caller,
    may_block: bool,
    connect: impl FnOnce(&Caller) -> nix::Result<()> + Send + 'static,
) -> Answer {
    // After a signal the kernel restarts a call that the broker may have made already.
    let answer = move |caller: &Caller| match connect(caller) {
        Ok(()) | Err(Errno::EISCONN) => Ok(Reply::Return(0)),
        Err(Errno::EALREADY) => Err(Errno::EINPROGRESS),
        Err(other) => Err(other),
    };
    if may_block {
        in_background(caller, |caller| {
            caller.session.tracer.on_call_under_way(caller.thread());
            caller.reply(answer(caller));
        })
        .map(|()| Reply::Answered)
    } else {
        answer(caller)
    }
}

/// Without a network grant, a script may bind only to a port of the kernel's choosing, which takes
/// none from a service. Libraries do that to see whether IPv6 works.
pub fn bind(caller: &Caller) -> Answer {
    let is_open = caller.session.network_is_open();
    let bytes = match address_argument(caller) {
        Err(_) if is_open => return Ok(Reply::Resume),
        read => read?,
    };
    match Address::parse(&bytes) {
        Address::Internet(on) if is_privileged_port(on.port()) => {
            if privileges::would_hold(caller, CapabilitySet::NET_BIND_SERVICE) {
                refuse(caller, Act::Listen, on, Remedy::NoSandbox);
            }
            Err(Errno::EACCES)
        }
        Address::Internet(_) if is_open => Ok(Reply::Resume),
        Address::Internet(on) if on.port() != 0 => {
            Err(refuse(caller, Act::Listen, on, Remedy::Network))
        }
        Address::Internet(_) => match caller.socket(caller.int(0))? {
            Some(socket) => sys::socket::bind(socket.as_fd(), &bytes).map(|()| Reply::Return(0)),
            None => Ok(Reply::Resume),
        },
        // Landlock decides where a Unix socket may be made. A script that swaps the address now
        // gains at most a port on which it can neither listen nor receive.
        Address::Path(path) => {
            if let Resolved::Missing(entry) = caller.resolve(libc::AT_FDCWD, &path, LastLink::Keep)
            {
                entries::note_creation(caller, &entry);
            }
            Ok(Reply::Resume)
        }
        Address::Abstract(_) | Address::Other => Ok(Reply::Resume),
    }
}

fn is_privileged_port(port: u16) -> bool {
    let first_free = || procfs::proc_value("/proc/sys/net/ipv4/ip_unprivileged_port_start", "");
    port != 0 && u64::from(port) < first_free().unwrap_or(1024)
}

/// Without a network grant, a script may listen only on a Unix socket in a writable directory.
pub fn listen(caller: &Caller) -> Answer {
    let session = &caller.session;
    let Some(socket) = caller.socket(caller.int(0))? else {
        // The broker cannot borrow the socket, so it cannot connect anything to a Unix one either.
        let mut protocol = [0; 32];
        let _ = rustix::fs::getxattr(
            caller.link_to(caller.int(0)),
            "system.sockprotoname",
            &mut protocol,
        );
        return match protocol.starts_with(b"UNIX") {
            true => Err(refuse(caller, Act::Listen, "a Unix socket", Remedy::NoSandbox)),
            false if session.network_is_open() => Ok(Reply::Resume),
            false => Err(refuse(caller, Act::Listen, "a port", Remedy::Network)),
        };
    };
    if socket_domain(&socket).map_err(errno)? != AddressFamily::UNIX {
        return Err(refuse(caller, Act::Listen, "a port", Remedy::Network));
    }
    let bound: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
    if bound.path().is_none() {
        let name = [b"@", bound.as_abstract().ok_or(Errno::EINVAL)?].concat();
        let name = Path::new(OsStr::from_bytes(&name));
        if !session.can_use_socket(name) {
            return Err(refuse(caller, Act::Listen, name.display(), Remedy::Socket(name.into())));
        }
    }
    // nix rejects a backlog above SOMAXCONN, which the kernel accepts.
    rustix::net::listen(&socket, caller.int(1)).map(|()| Reply::Return(0)).map_err(errno)
}
