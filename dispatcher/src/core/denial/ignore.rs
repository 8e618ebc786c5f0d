//! `ignore_denied`: the refusals that a task expects, and does as well without.

use std::path::Path;

use globset::GlobSet;
use subagent_runner::sandbox::{Act, Refusal};

use crate::core::task::globs;

pub struct Ignored {
    /// The patterns with a `/`, made absolute.
    paths: GlobSet,
    /// The others, which name a file in any directory, a host or a system call.
    names: GlobSet,
    /// The hosts of those that have a port.
    hosts: GlobSet,
}

impl Ignored {
    /// The patterns that are paths must be absolute, with their links followed.
    pub fn new(patterns: &[String]) -> Self {
        let mut paths = Vec::new();
        let mut names = Vec::new();
        let mut hosts = Vec::new();
        for pattern in patterns.iter().cloned() {
            if pattern.contains('/') {
                paths.push(pattern);
            } else {
                // Hosts have no letter case, and the brackets of an IPv6 address are no class.
                names.push(globset::escape(&pattern.to_ascii_lowercase()));
                // A host that is refused at its lookup has no port yet.
                hosts.extend(pattern.rsplit_once(':').map(|(host, _port)| host.to_owned()));
                // A refused connection is known by its address.
                if let Some(port) = pattern.to_ascii_lowercase().strip_prefix("localhost") {
                    names.extend(["127.0.0.1", "[[]::1[]]"].map(|host| format!("{host}{port}")));
                }
                names.push(pattern);
            }
        }
        // A set that cannot be built ignores nothing, which errs toward `denied`.
        let set_of = |patterns: Vec<String>| {
            GlobSet::new(patterns.iter().flat_map(|pattern| globs::parse(pattern)))
                .unwrap_or_default()
        };
        Self { paths: set_of(paths), names: set_of(names), hosts: set_of(hosts) }
    }

    pub fn covers(&self, refusal: &Refusal) -> bool {
        let subject = refusal.subject.as_str();
        if subject.starts_with('/') {
            // A directory stands for all that is in it.
            let path = Path::new(subject);
            return path.ancestors().any(|place| self.paths.is_match(place))
                || path.iter().any(|name| self.names.is_match(name));
        }
        let host = subject.rsplit_once(':').map(|(host, _port)| host);
        self.names.is_match(subject)
            || host.is_some_and(|host| self.names.is_match(host))
            || refusal.act == Act::Resolve && self.hosts.is_match(subject)
    }
}

#[cfg(test)]
mod tests {
    use subagent_runner::sandbox::Remedy;

    use super::*;

    #[test]
    fn a_pattern_covers_what_it_names() {
        for (pattern, act, subject, is_covered) in [
            ("/srv/a/*.lock", Act::Write, "/srv/a/x.lock", true),
            ("/srv/*.lock", Act::Write, "/srv/a/x.lock", false),
            ("/srv/a/", Act::Read, "/srv/a/b/c", true),
            ("/srv/a", Act::Read, "/srv/ab", false),
            ("**/.cache", Act::Read, "/srv/.cache/c", true),
            (".netrc", Act::Read, "/srv/.netrc", true),
            ("./out", Act::Write, "/w[1]/out", true),
            ("out/*", Act::Write, "/srv/out/x", false),
            ("*.example.com", Act::Resolve, "a.example.com", true),
            ("DB.example.com", Act::Connect, "db.example.com:5432", true),
            ("db:5432", Act::Connect, "db:5433", false),
            ("db:5432", Act::Resolve, "db", true),
            ("[::1]:80", Act::Connect, "[::1]:80", true),
            ("localhost", Act::Connect, "127.0.0.1:80", true),
            ("localhost:80", Act::Connect, "[::1]:80", true),
            ("localhost:81", Act::Connect, "[::1]:80", false),
            ("keyctl", Act::Call, "keyctl", true),
        ] {
            let ignored = Ignored::new(&[globs::anchored(pattern, "/w[1]".as_ref())]);
            let refusal = Refusal::new(act, subject, Remedy::NoSandbox);
            assert_eq!(ignored.covers(&refusal), is_covered, "{pattern} and {subject}");
        }
    }
}
