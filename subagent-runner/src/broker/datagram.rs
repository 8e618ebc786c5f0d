//! Stand-ins for datagram sockets.
//!
//! `sendmsg` takes its destination from memory, where the filter cannot check it, and is too common
//! to trap. So a script never holds a datagram socket that can send. It first gets one that goes
//! nowhere. When it connects that to an address that it may use, the broker swaps in a socket that
//! leads to the broker.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use super::caller::Caller;
use super::session::MutedSocket;
use super::{Answer, Reply, dns, errno, in_background};
use crate::sandbox::{Act, Refusal, Remedy};
use crate::sys;

/// Above the kernel's default limit for one datagram on a Unix socket.
const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// Of the flags that the script asked for, only `SOCK_NONBLOCK` applies to the broker's socket.
fn socket_flags(requested: i32) -> SockFlag {
    SockFlag::SOCK_CLOEXEC | SockFlag::from_bits_retain(requested & libc::SOCK_NONBLOCK)
}

/// Makes a datagram socket. It uses rustix because nix takes only the protocols that it knows.
pub fn open(family: i32, flags: i32, protocol: i32) -> nix::Result<OwnedFd> {
    let family = AddressFamily::from_raw(family as u16);
    let flags = SocketFlags::from_bits_retain(socket_flags(flags).bits() as u32);
    let protocol = NonZeroU32::new(protocol as u32).map(Protocol::from_raw);
    rustix::net::socket_with(family, SocketType::DGRAM, flags, protocol).map_err(errno)
}

/// A real UDP socket that sends and receives nothing. Programs use one to list interfaces and to
/// ask for a route, so refusing it would be a false alarm.
pub fn muted_udp(caller: &Caller, family: i32, flags: i32) -> nix::Result<OwnedFd> {
    let socket = open(family, flags, 0)?;
    sys::socket::mute(socket.as_fd())?;
    keep(caller, socket, None)
}

fn keep(caller: &Caller, socket: OwnedFd, peer: Option<OwnedFd>) -> nix::Result<OwnedFd> {
    let copy = socket.try_clone().map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
    caller.session.keep_muted(MutedSocket { socket, peer });
    Ok(copy)
}

/// Makes a connected pair that keeps message boundaries. Unlike a datagram pair, it cannot send to
/// any other address.
fn pair(flags: i32) -> nix::Result<(OwnedFd, OwnedFd)> {
    socket::socketpair(socket::AddressFamily::Unix, SockType::SeqPacket, None, socket_flags(flags))
}

/// A Unix socket that the kernel will never connect, because it has been connected already.
pub fn unconnectable_socket(caller: &Caller, flags: i32) -> nix::Result<OwnedFd> {
    pair(flags).and_then(|(end, peer)| keep(caller, end, Some(peer)))
}

pub fn is_unconnectable(socket: &OwnedFd) -> bool {
    socket::getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && socket::getpeername::<UnixAddr>(socket.as_raw_fd()).is_ok()
}

/// Connects an [`unconnectable_socket`] to a granted datagram socket, such as `/dev/log`. The
/// broker passes the messages on, in that direction only.
pub fn relay(caller: &Caller, stand_in: &OwnedFd, to: &UnixAddr) -> Answer {
    // Only a client that expects replies gives its socket a name.
    if !socket::getsockname::<UnixAddr>(stand_in.as_raw_fd())?.is_unnamed() {
        let subject = "replies on a Unix datagram socket";
        return Err(caller.session.refuse(Refusal::new(Act::Use, subject, Remedy::NoSandbox)));
    }
    let real = open(libc::AF_UNIX, 0, 0)?;
    socket::connect(real.as_raw_fd(), to)?;
    intercept(caller, stand_in, move |_, message| {
        let _ = socket::send(real.as_raw_fd(), message, MsgFlags::MSG_NOSIGNAL);
        None
    })
}

/// Connects a muted socket to the broker's own name server.
pub fn answer_lookups(caller: &Caller, muted: &OwnedFd) -> Answer {
    intercept(caller, muted, |caller, query| dns::answer(&caller.session, query))
}

/// Replaces the socket being connected with one whose messages go to `handle`.
fn intercept(
    caller: &Caller,
    replaced: &OwnedFd,
    handle: impl Fn(&Caller, &[u8]) -> Option<Vec<u8>> + Send + 'static,
) -> Answer {
    let (theirs, ours) = pair(0)?;
    let flags = OFlag::from_bits_truncate(fcntl(replaced, FcntlArg::F_GETFL)?);
    fcntl(&theirs, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
    in_background(caller, move |caller| {
        let mut ours = File::from(ours);
        let mut message = vec![0; MAX_MESSAGE_BYTES];
        while let Ok(length @ 1..) = ours.read(&mut message) {
            if let Some(reply) = handle(caller, &message[..length]) {
                let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
                let _ = socket::send(ours.as_raw_fd(), &reply, flags);
            }
        }
    })?;
    caller.replace_descriptor(caller.int(0), theirs.as_fd()).map(|()| Reply::Return(0))
}
