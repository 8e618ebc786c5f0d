//! Noting root's requests to the kernel's network stack, such as `ip link set`, which fail without
//! `CAP_NET_ADMIN`.
//!
//! The kernel's refusal is a message that only the script reads. So the broker, which lacks that
//! capability too, sends the same request on a socket of its own and looks at the reply.

use std::os::fd::AsRawFd;

use nix::sys::socket::{self, MsgFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::caller::Caller;
use super::{Answer, Reply};
use crate::sandbox::{Act, Refusal, Remedy};

const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// `sendmsg`, on a socket of any kind.
pub fn send_message(caller: &Caller) -> Answer {
    let word = |address: u64, index: u64| {
        caller.value(address.wrapping_add(8 * index)).map(u64::from_ne_bytes)
    };
    // A `struct msghdr` has the address, its length, and then the list of buffers.
    let header = caller.word(1);
    if word(header, 1).is_ok_and(|length| length as u32 as usize == size_of::<libc::sockaddr_nl>())
        && let Ok(buffers) = word(header, 2)
        && let (Ok(start), Ok(length)) = (word(buffers, 0), word(buffers, 1))
    {
        return send(caller, start, length);
    }
    Ok(Reply::Resume)
}

/// A send of the bytes at `start`, to an address that has the length of a netlink address.
pub fn send(caller: &Caller, start: u64, length: u64) -> Answer {
    if length <= MAX_REQUEST_BYTES && is_refused(caller, start, length as usize) == Some(true) {
        let subject = "root's power over the network";
        caller.session.refuse(Refusal::new(Act::Use, subject, Remedy::NoSandbox));
    }
    Ok(Reply::Resume)
}

fn is_refused(caller: &Caller, start: u64, length: usize) -> Option<bool> {
    let theirs = caller.socket(caller.int(0)).ok()??;
    if sockopt::socket_domain(&theirs).ok()? != AddressFamily::NETLINK {
        return None;
    }
    let protocol = sockopt::socket_protocol(&theirs).ok()?;
    // nix takes only the protocols that it knows.
    let ours = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    );
    let ours = ours.ok()?;
    let request = caller.bytes_at(start, length).ok()?;
    socket::send(ours.as_raw_fd(), &request, MsgFlags::MSG_DONTWAIT).ok()?;
    // A `struct nlmsghdr` has the type at offset 4. In an error, the code follows the header.
    let mut reply = [0u8; 20];
    socket::recv(ours.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    Some(
        reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes()
            && reply[16..] == (-libc::EPERM).to_ne_bytes(),
    )
}
