//! What ssh's configuration says about a host, as `ssh -G` prints it.

/// Settings that would keep the command from running or from reading its stdin, each with the value
/// that undoes it. An ssh older than 8.7 refuses them, so they are given only to one that prints
/// them. `IgnoreUnknown` is no alternative, because it would replace the user's own list.
const NEWER_OPTIONS: [(&str, &str); 3] =
    [("sessiontype", "default"), ("stdinnull", "no"), ("forkafterauthentication", "no")];

/// The first server that a login reaches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FirstHop {
    Direct {
        hostname: String,
        port: String,
    },
    /// A `ProxyJump` or a `ProxyCommand`. A command can lead anywhere, so all proxies count as one.
    Proxy,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub first_hop: FirstHop,
    /// Those of [`NEWER_OPTIONS`] that this ssh knows, as arguments.
    pub options: Vec<String>,
}

impl Route {
    /// An ssh whose configuration is broken prints nothing. The login then reports the error.
    pub fn parse(printed: &str) -> Self {
        let value = |name: &str| {
            printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
        };
        let has_proxy = value("proxyjump").is_some() || value("proxycommand").is_some();
        let first_hop = match (value("hostname"), value("port")) {
            (Some(hostname), Some(port)) if !has_proxy => {
                FirstHop::Direct { hostname: hostname.into(), port: port.into() }
            }
            _ => FirstHop::Proxy,
        };
        let known = NEWER_OPTIONS.iter().filter(|(name, _)| value(name).is_some());
        Self {
            first_hop,
            options: known.map(|(name, value)| format!("-o{name}={value}")).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_direct_only_if_ssh_says_so() {
        let direct = FirstHop::Direct { hostname: "db".into(), port: "22".into() };
        for (printed, first_hop) in [
            ("host d\nhostname db\nport 22\nproxyusefdpass no\n", direct),
            ("hostname db\nport 22\nproxyjump gate\n", FirstHop::Proxy),
            ("hostname db\nport 22\nproxycommand nc %h %p\n", FirstHop::Proxy),
            ("", FirstHop::Proxy),
        ] {
            assert_eq!(Route::parse(printed).first_hop, first_hop, "{printed}");
        }
    }

    #[test]
    fn an_old_ssh_gets_no_option_that_it_does_not_know() {
        assert!(Route::parse("hostname db\nport 22\n").options.is_empty());
        assert_eq!(Route::parse("port 22\nstdinnull yes\n").options, ["-ostdinnull=no"]);
    }
}
