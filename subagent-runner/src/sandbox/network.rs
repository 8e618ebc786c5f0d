//! Where a task may connect.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A task's network grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// TCP connections to these destinations, and nothing else. The list may be empty.
    Only(Vec<Destination>),
    /// TCP and UDP, in and out.
    Open,
}

impl Default for Network {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

impl Network {
    /// Whether all of `wanted` is granted, as it is written. No name is looked up.
    pub fn covers(&self, wanted: &Destination) -> bool {
        match self {
            Self::Open => true,
            Self::Only(list) => list.iter().any(|listed| {
                listed.host == wanted.host
                    && listed.port.is_none_or(|port| wanted.port == Some(port))
            }),
        }
    }

    /// Whether a TCP connection to `to` is granted. A listed name grants each of the addresses that
    /// `addresses_of` gives for it.
    pub fn allows(&self, to: SocketAddr, addresses_of: impl Fn(&str) -> Vec<IpAddr>) -> bool {
        let Self::Only(list) = self else { return true };
        let has_port = |listed: &&Destination| listed.port.is_none_or(|port| port == to.port());
        list.iter().filter(has_port).any(|listed| listed.host.leads_to(to.ip(), &addresses_of))
    }
}

impl Host {
    /// Whether this host is `address`, or is a name for it.
    pub fn leads_to(&self, address: IpAddr, addresses_of: impl Fn(&str) -> Vec<IpAddr>) -> bool {
        let address = address.to_canonical();
        match self {
            Self::Address(own) => *own == address,
            Self::Name(name) => addresses_of(name).contains(&address),
        }
    }

    /// The addresses of a name, or none if it cannot be resolved. It blocks.
    pub fn look_up(name: &str) -> Vec<IpAddr> {
        let found = (name, 0).to_socket_addrs().into_iter().flatten();
        found.map(|address| address.ip().to_canonical()).collect()
    }
}

/// `HOST[:PORT]`, with an IPv6 address in brackets when a port follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// The host.
    pub host: Host,
    /// `None` is every port.
    pub port: Option<u16>,
}

/// The host of a [`Destination`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Host {
    /// An address; never an IPv4-mapped one.
    Address(IpAddr),
    /// A name in lower case, without a final dot.
    Name(String),
}

impl FromStr for Host {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // A name of only digits and dots is a mistyped address, or a port without its host.
        let is_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if name.split('.').all(is_label) && !is_numeric {
            Ok(Self::Name(name.to_ascii_lowercase()))
        } else {
            Err(())
        }
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |text: &str| {
            if let Ok(host) = text.parse() {
                return Some(Self { host, port: None });
            }
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&port| port != 0)?;
            let needs_brackets = host.parse::<Ipv6Addr>().is_ok();
            (!needs_brackets).then_some(Self { host: host.parse().ok()?, port: Some(port) })
        };
        parse(text.trim()).ok_or_else(|| {
            format!("`{text}` is not HOST or HOST:PORT, such as example.com:443 or [::1]:80")
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(IpAddr::V6(address)) => write!(out, "[{address}]")?,
            Host::Address(address) => write!(out, "{address}")?,
            Host::Name(name) => out.write_str(name)?,
        }
        if let Some(port) = self.port {
            write!(out, ":{port}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_destination_agree() {
        for (written, meant) in [
            ("Example.COM.:443", "example.com:443"),
            ("::1", "[::1]"),
            ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
            (" db ", "db"),
        ] {
            assert_eq!(written.parse::<Destination>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_is_no_destination_is_refused() {
        for text in ["", "443", "https://a.b", "a:0", "a:65536", "*.a.b", "10.0.0.0/8", "1.2.3"] {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }

    fn only(list: &[&str]) -> Network {
        Network::Only(list.iter().map(|text| text.parse().unwrap()).collect())
    }

    fn addresses_of(name: &str) -> Vec<IpAddr> {
        match name {
            "db.test" => vec!["192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap()],
            _ => Vec::new(),
        }
    }

    #[test]
    fn a_grant_covers_only_what_is_as_narrow_or_narrower() {
        for (granted, wanted, is_covered) in [
            ("db.test", "db.test", true),
            ("db.test", "DB.test.:5432", true),
            ("db.test:5432", "db.test:5432", true),
            ("db.test:5432", "db.test:22", false),
            ("db.test:5432", "db.test", false),
            ("db.test", "replica.db.test", false),
            ("db.test", "192.0.2.1", false),
        ] {
            let covers = only(&[granted]).covers(&wanted.parse().unwrap());
            assert_eq!(covers, is_covered, "{granted} {wanted}");
        }
    }

    #[test]
    fn a_connection_needs_its_host_and_port_in_one_entry() {
        let network = only(&["db.test:5432", "192.0.2.2:80", "192.0.2.3", "unknown.test"]);
        for (to, is_allowed) in [
            ("192.0.2.1:5432", true),
            ("[2001:db8::1]:5432", true),
            ("[::ffff:192.0.2.2]:80", true),
            ("192.0.2.3:9", true),
            ("192.0.2.1:80", false),
            ("192.0.2.2:5432", false),
            ("192.0.2.4:80", false),
        ] {
            assert_eq!(network.allows(to.parse().unwrap(), addresses_of), is_allowed, "{to}");
        }
    }

    #[test]
    fn the_open_network_has_everything_and_the_default_nothing() {
        for (network, is_granted) in [(Network::Open, true), (Network::default(), false)] {
            assert_eq!(network.covers(&"db.test".parse().unwrap()), is_granted);
            assert_eq!(network.allows("127.0.0.1:80".parse().unwrap(), addresses_of), is_granted);
        }
    }

    #[test]
    fn a_name_is_looked_up_only_if_its_port_matches() {
        for (to, expected) in [("192.0.2.1:5432", 1), ("192.0.2.1:80", 0)] {
            let lookups = std::cell::Cell::new(0);
            only(&["db.test:5432"]).allows(to.parse().unwrap(), |name| {
                lookups.set(lookups.get() + 1);
                addresses_of(name)
            });
            assert_eq!(lookups.get(), expected, "{to}");
        }
    }

    #[test]
    fn a_host_leads_to_its_own_addresses_in_any_spelling() {
        for (host, address, leads) in [
            ("192.0.2.1", "192.0.2.1", true),
            ("192.0.2.1", "::ffff:192.0.2.1", true),
            ("db.test", "::ffff:192.0.2.1", true),
            ("db.test", "192.0.2.2", false),
            ("unknown.test", "192.0.2.1", false),
            ("127.0.0.1", "::1", false),
        ] {
            let host: Host = host.parse().unwrap();
            assert_eq!(
                host.leads_to(address.parse().unwrap(), addresses_of),
                leads,
                "{host:?} {address}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_parses_prints_as_itself(text in r"\[?[a-f0-9:.]{1,12}\]?(:[0-9]{1,5})?") {
            if let Ok(destination) = text.parse::<Destination>() {
                prop_assert_eq!(destination.to_string().parse(), Ok(destination));
            }
        }
    }
}
