//! Creating, connecting and serving sockets on a script's behalf.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, UnixAddr};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::caller::{Caller, Pinned};
use super::{Answer, Reply, datagram, errno, in_background};
use crate::sandbox::Remedy;
use crate::sys;

const DNS_PORT: u16 = 53;

/// libc asks these before it falls back to files and DNS, so refusing them changes no answer.
const NAME_SERVICES: [&str; 7] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/run/systemd/machine",
    "/var/lib/sss/pipes",
    "/run/samba/winbindd",
];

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

fn address_argument(caller: &Caller) -> nix::Result<Vec<u8>> {
    let length = usize::try_from(caller.int(2)).map_err(|_| Errno::EINVAL)?;
    if length > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::EINVAL);
    }
    caller.bytes(1, length).map_err(|errno| match errno {
        Errno::EPERM => {
            caller.session.refuse("sockets to an undumpable process", Remedy::NoSandbox)
        }
        other => other,
    })
}

/// `socket`, for the kinds that can send without `connect`.
pub fn create(caller: &Caller) -> Answer {
    let (family, flags, protocol) = (caller.int(0), caller.int(1), caller.int(2));
    let socket = match (family, flags & 0xf, protocol) {
        (libc::AF_UNIX, ..) => datagram::dead_end(caller, flags)?,
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
            datagram::muted_udp(caller, family, flags)?
        }
        (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, _) => {
            // If the machine refuses it anyway, as it may for ping, that is the true answer.
            datagram::open(family, flags, protocol)?;
            return Err(caller.session.refuse("a datagram socket", Remedy::Network));
        }
        _ => return Err(caller.session.refuse("a raw socket", Remedy::NoSandbox)),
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
            (None, Address::Internet(to)) => {
                let what = format!("a connection to {to}, which this machine cannot grant singly");
                Err(session.refuse(what, Remedy::Network))
            }
            (None, _) => Err(Errno::EACCES),
        },
    }
}

fn connect_unix(caller: &Caller, name: &Path, to: UnixAddr, pinned: Option<Pinned>) -> Answer {
    let session = &caller.session;
    let granted = session.can_use_socket(name);
    if !granted && NAME_SERVICES.iter().any(|service| name.starts_with(service)) {
        return Err(Errno::ENOENT);
    }
    let what = || format!("a connection to {}", name.display());
    let Some(socket) = caller.socket(caller.int(0))? else {
        return Err(session.refuse(what(), Remedy::NoSandbox));
    };
    if !granted {
        return Err(session.refuse(what(), Remedy::Socket(name.into())));
    }
    if datagram::is_dead_end(&socket) {
        return datagram::relay(caller, &socket, &to);
    }
    finish_connect(caller, may_block(&socket)?, move |_| {
        let _keeps_the_handle_valid = &pinned;
        socket::connect(socket.as_raw_fd(), &to)
    })
}

fn connect_other(caller: &Caller, socket: OwnedFd, address: Address, bytes: Vec<u8>) -> Answer {
    let session = &caller.session;
    let is_stream = sockopt::socket_type(&socket).map_err(errno)? == SocketType::STREAM;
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
        destination.map_or(Ok(()), |to| caller.session.check_destination(to))?;
        let connected = sys::socket::connect(socket.as_fd(), &bytes);
        // On loopback, even a connection that does not block is made by now.
        if let Some(to) = destination.filter(|_| rustix::net::getpeername(&socket).is_ok()) {
            caller.session.forgive_other_loopback(to);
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
        in_background(caller, |caller| caller.reply(answer(caller))).map(|()| Reply::Answered)
    } else {
        answer(caller)
    }
}

/// `bind` without a network grant: only to a port of the kernel's choosing, which takes none from
/// a service. Libraries do that to see whether IPv6 works.
pub fn bind(caller: &Caller) -> Answer {
    let bytes = address_argument(caller)?;
    match (Address::parse(&bytes), caller.socket(caller.int(0))?) {
        (Address::Internet(on), _) if on.port() != 0 => {
            Err(caller.session.refuse(format!("to bind port {}", on.port()), Remedy::Network))
        }
        (Address::Internet(_), Some(socket)) => {
            sys::socket::bind(socket.as_fd(), &bytes).map(|()| Reply::Return(0))
        }
        // Landlock decides where a Unix socket may be made. A script that swaps the address now
        // gains at most a port on which it can neither listen nor receive.
        _ => Ok(Reply::Resume),
    }
}

/// `listen` without a network grant: only on a Unix socket in a writable directory.
pub fn listen(caller: &Caller) -> Answer {
    let session = &caller.session;
    let Some(socket) = caller.socket(caller.int(0))? else {
        return Err(session.refuse("to listen on a socket", Remedy::Network));
    };
    if sockopt::socket_domain(&socket).map_err(errno)? != AddressFamily::UNIX {
        return Err(session.refuse("to listen on a port", Remedy::Network));
    }
    let bound: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
    if bound.path().is_none() {
        let name = [b"@", bound.as_abstract().ok_or(Errno::EINVAL)?].concat();
        let name = Path::new(OsStr::from_bytes(&name));
        if !session.can_use_socket(name) {
            let what = format!("to listen on {}", name.display());
            return Err(session.refuse(what, Remedy::Socket(name.into())));
        }
    }
    rustix::net::listen(&socket, caller.int(1)).map(|()| Reply::Return(0)).map_err(errno)
}
