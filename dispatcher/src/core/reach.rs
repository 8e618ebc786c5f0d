//! Keeping a child's paths within its parent's. This is the part of narrowing that has to wait
//! until the paths have been looked up, so every path here is canonical.

use std::fmt;
use std::path::{Path, PathBuf};

use subagent_runner::sandbox::{Grants, ReadBase};

/// What a parent may read, write and connect to.
pub struct Reach<'a> {
    pub grants: &'a Grants,
    pub sockets: &'a [PathBuf],
    /// A parent may share its own `TMPDIR`, but a child gets it only by naming something in it.
    pub tmpdir: Option<&'a Path>,
    /// Whether the parent's sandbox lets it read a path, as the file system is now.
    pub sandbox_can_read: &'a dyn Fn(&Path) -> bool,
}

/// A grant of a child's that its parent lacks.
#[derive(Debug, PartialEq, Eq)]
pub enum OutOfReach {
    Path { field: &'static str, path: PathBuf },
    ReadBase,
}

impl fmt::Display for OutOfReach {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path { field, path } => {
                let path = path.display();
                write!(out, "`{field}` asks for {path}, which is more than the caller has")
            }
            Self::ReadBase => write!(out, "`read` asks for more than the caller has"),
        }
    }
}

impl std::error::Error for OutOfReach {}

impl Reach<'_> {
    fn is_in_tmpdir(&self, path: &Path) -> bool {
        self.tmpdir.is_some_and(|tmpdir| path.starts_with(tmpdir))
    }

    pub fn can_read(&self, path: &Path) -> bool {
        (self.sandbox_can_read)(path) || self.is_in_tmpdir(path)
    }

    /// Cuts the grants that a child would have by itself down to what its parent has. Unless it
    /// `reads_less`, the child also reads all that the parent does.
    pub fn bound(
        &self,
        mut own: Grants,
        sockets: &[PathBuf],
        reads_less: bool,
    ) -> Result<Grants, OutOfReach> {
        let is_under = |roots: &[PathBuf], path: &PathBuf| {
            self.is_in_tmpdir(path) || roots.iter().any(|root| path.starts_with(root))
        };
        check_each("allow_read", &own.read, |path| {
            self.can_read(path) || self.grants.read.contains(path)
        })?;
        check_each("allow_write", &own.write, |path| is_under(&self.grants.write, path))?;
        check_each("allow_socket", sockets, |path| is_under(self.sockets, path))?;
        if own.base == ReadBase::Machine && self.grants.base == ReadBase::Workspace {
            return Err(OutOfReach::ReadBase);
        }

        // A script, a working directory or an argument in the parent's TMPDIR was put there for it.
        let shared = own.implied.iter().chain(&own.named).filter(|path| self.is_in_tmpdir(path));
        own.read.extend(shared.cloned());
        if reads_less {
            own.implied
                .retain(|path| (self.sandbox_can_read)(path) || self.grants.implied.contains(path));
            own.named.retain(|path| (self.sandbox_can_read)(path));
        } else {
            own.read.extend(self.grants.read.iter().chain(&self.grants.write).cloned());
            own.implied.clone_from(&self.grants.implied);
            own.named.clone_from(&self.grants.named);
        }
        Ok(own)
    }
}

fn check_each(
    field: &'static str,
    paths: &[PathBuf],
    is_within_reach: impl Fn(&PathBuf) -> bool,
) -> Result<(), OutOfReach> {
    match paths.iter().find(|path| !is_within_reach(path)) {
        Some(path) => Err(OutOfReach::Path { field, path: path.clone() }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(words: &str) -> Vec<PathBuf> {
        words.split_whitespace().map(PathBuf::from).collect()
    }

    fn grants(implied: &str, read: &str, write: &str) -> Grants {
        let (implied, read, write) = (paths(implied), paths(read), paths(write));
        Grants { base: ReadBase::Workspace, implied, named: Vec::new(), read, write }
    }

    /// The parent works in /work, reads /logs, writes /out, and has one socket.
    fn bound(own: Grants, sockets: &str, reads_less: bool) -> Result<Grants, OutOfReach> {
        let reach = Reach {
            grants: &grants("/work", "/logs", "/out"),
            sockets: &paths("/run/db"),
            tmpdir: Some("/scratch/tmp".as_ref()),
            sandbox_can_read: &|path| paths("/work /logs /out").iter().any(|r| path.starts_with(r)),
        };
        reach.bound(own, &paths(sockets), reads_less)
    }

    #[test]
    fn a_grant_must_lie_under_one_of_the_parents() {
        for (read, write, sockets, refused_field) in [
            ("/logs/a /work/b /out", "/out/c", "/run/db/socket", None),
            ("/scratch/tmp/a", "/scratch/tmp", "/scratch/tmp/socket", None),
            ("/logs2", "", "", Some("allow_read")),
            ("", "/logs", "", Some("allow_write")),
            ("", "/", "", Some("allow_write")),
            ("", "", "/run", Some("allow_socket")),
        ] {
            let found = match bound(grants("", read, write), sockets, true) {
                Err(OutOfReach::Path { field, .. }) => Some(field),
                _ => None,
            };
            assert_eq!(found, refused_field, "{read}, {write}, {sockets}");
        }
    }

    #[test]
    fn the_whole_machine_is_not_within_a_workspace() {
        let own = Grants { base: ReadBase::Machine, ..grants("", "", "") };
        assert_eq!(bound(own, "", false).err(), Some(OutOfReach::ReadBase));
    }

    #[test]
    fn a_child_gains_nothing_by_choosing_its_working_directory() {
        for reads_less in [false, true] {
            let bounded = bound(grants("/private /work", "", ""), "", reads_less).unwrap();
            assert_eq!(bounded.implied, paths("/work"));
        }
    }

    #[test]
    fn a_child_reads_its_parents_grants_unless_it_asks_for_less() {
        let read = |reads_less| bound(grants("", "", ""), "", reads_less).unwrap().read;
        assert_eq!(read(false), paths("/logs /out"));
        assert_eq!(read(true), paths(""));
    }

    #[test]
    fn a_directory_in_the_parents_tmpdir_is_shared() {
        let bounded = bound(grants("/scratch/tmp/job", "", ""), "", true).unwrap();
        assert_eq!(bounded.read, paths("/scratch/tmp/job"));
    }
}
