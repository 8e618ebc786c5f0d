//! The rules for sockets.

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX};
use libc::{SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};
use nix::errno::Errno::{EACCES, EAFNOSUPPORT, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
use rustix::thread::CapabilitySet;

use super::Filter;
use crate::sandbox::Brokering;
use crate::sandbox::bpf::Action::{Allow, Fail};
use crate::sandbox::bpf::{NeededGrant, Rule, Test, is, masked};
use crate::sys::socket::UDP_CORK;

fn of_kind(kind: i32) -> Test {
    masked(1, 0xf, kind)
}

impl Filter {
    pub(super) fn confine_sockets(&mut self) {
        let open_network = self.variant.open_network;
        // If the broker cannot borrow sockets, the kernel must carry out `connect` unchecked. The
        // task then gets no Unix socket that it could connect.
        let kernel_connects = open_network && self.brokering != Brokering::Full;
        self.confine_socket_creation(kernel_connects);
        self.confine_sending();

        let unbrokered = if open_network { Allow } else { Fail(EACCES) };
        self.set("connect", Rule::new(self.broker_or(unbrokered)));
        self.set("bind", Rule::new(self.broker_or(Allow)));
        if !open_network || kernel_connects {
            self.set("listen", Rule::new(self.broker_or(unbrokered)));
        }

        let mark = [is(1, libc::SOL_SOCKET), is(2, libc::SO_MARK)];
        let mut options =
            Rule::new(Allow).case(mark, self.refuse_privileged(CapabilitySet::NET_ADMIN));
        if !open_network {
            // A UDP socket also takes its options at UDP-Lite's level.
            for level in [libc::IPPROTO_UDP, libc::IPPROTO_UDPLITE] {
                let uncork = [is(1, level), is(2, UDP_CORK)];
                options = options.case(uncork, self.refuse_unless(NeededGrant::Network, EPERM));
            }
        }
        self.set("setsockopt", options);
    }

    fn confine_socket_creation(&mut self, kernel_connects: bool) {
        let if_brokered = self.broker_or(Fail(EACCES));
        let unix_stream = if kernel_connects { if_brokered } else { Allow };
        let udp = if self.variant.open_network { Allow } else { if_brokered };
        let mut socket = Rule::new(self.refuse(EAFNOSUPPORT))
            .case([is(0, AF_UNIX), of_kind(SOCK_STREAM)], unix_stream)
            .case([is(0, AF_UNIX), of_kind(SOCK_SEQPACKET)], unix_stream)
            .case([is(0, AF_UNIX)], if_brokered)
            .case([is(0, AF_PACKET)], if_brokered);
        for family in [is(0, AF_INET), is(0, AF_INET6)] {
            socket = socket
                .case([family, of_kind(SOCK_STREAM), is(2, 0)], Allow)
                .case([family, of_kind(SOCK_STREAM), is(2, libc::IPPROTO_TCP)], Allow)
                // Whoever asks for Multipath TCP, as Go does, falls back to plain TCP.
                .case([family, is(2, libc::IPPROTO_MPTCP)], Fail(EPROTONOSUPPORT))
                .case([family, of_kind(SOCK_DGRAM)], udp)
                .case([family, of_kind(SOCK_RAW)], if_brokered)
                .case([family], self.refuse(EPROTONOSUPPORT));
        }
        for protocol in [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_GENERIC] {
            socket = socket.case([is(0, AF_NETLINK), is(2, protocol)], Allow);
        }
        // PAM and the shadow tools take this error for a kernel without auditing, and carry on.
        socket =
            socket.case([is(0, AF_NETLINK), is(2, libc::NETLINK_AUDIT)], Fail(EPROTONOSUPPORT));
        self.set("socket", socket.case([is(0, AF_NETLINK)], self.refuse(EPROTONOSUPPORT)));

        // One end of a datagram pair can still send to any path.
        let pair = Rule::new(Fail(EOPNOTSUPP))
            .case([is(0, AF_UNIX), of_kind(SOCK_STREAM)], Allow)
            .case([is(0, AF_UNIX), of_kind(SOCK_SEQPACKET)], Allow)
            .case([is(0, AF_UNIX)], self.refuse(EACCES));
        self.set("socketpair", pair);
    }

    fn confine_sending(&mut self) {
        // Root changes the network by sending to the kernel's netlink address.
        let maybe_netlink = self.watch_privileged(CapabilitySet::NET_ADMIN);
        let netlink_address = is(5, size_of::<libc::sockaddr_nl>() as i32);
        for (name, flags, otherwise) in
            [("sendmsg", 2, maybe_netlink), ("sendto", 3, Allow), ("sendmmsg", 3, Allow)]
        {
            let mut rule = Rule::new(otherwise);
            if !self.variant.open_network {
                // TCP Fast Open connects without `connect`.
                let fast_open = masked(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN);
                rule = rule.case([fast_open], self.refuse_unless(NeededGrant::Network, EOPNOTSUPP));
            }
            if name == "sendto" {
                rule = rule.case([netlink_address], maybe_netlink);
            }
            self.set(name, rule);
        }
    }
}
