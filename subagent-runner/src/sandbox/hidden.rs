//! The directories whose files a task cannot read by default.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};
use serde::{Deserialize, Serialize};

use super::is_within;
use super::rules::{Inode, inode_at};

/// Each dispatcher keeps its tasks' `TMPDIR`s in one directory whose name starts with this.
pub const SCRATCH_PREFIX: &str = ".dispatcher-scratch-";

/// Where scratch directories go unless `TMPDIR` says otherwise. Hiding one takes a rule for each
/// of its siblings, and `/var/tmp` has far fewer, and steadier, entries than `/tmp`.
pub const DEFAULT_TEMP_ROOT: &str = "/var/tmp";

/// Where they go while that place is full. It is in memory, and hidden in any case.
pub const SPARE_TEMP_ROOT: &str = "/dev/shm";

/// Directories under `/run` in which service managers and container engines keep credentials.
const SECRET_STORES: &str = "agenix agenix.d cloud-init containerd containers credentials \
    credstore credstore.encrypted docker host keys secrets secrets.d user vault";

/// Directories under `/var` that hold copies of the password files, crontabs and mail.
const PRIVATE_SPOOLS: &str = "backups mail spool/at spool/clientmqueue spool/cron spool/exim \
    spool/exim4 spool/mail spool/mqueue spool/mqueue-client spool/postfix";

/// System accounts have one of these as their home. They hold nothing private, so they stay
/// visible.
const NOT_HOMES: [&str; 6] = ["/", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/proc"];

/// How secret a hidden directory is, which decides what can open it. The least secret comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Secrecy {
    /// Homes and `/dev`: a working directory or a script inside one is readable.
    Private,
    /// `/etc`, secret stores and spools: only a grant opens them.
    Secret,
    /// The dispatcher's own files: only a grant that names them opens them.
    Internal,
}

/// The hidden directories of this machine. All paths are canonical.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hidden {
    roots: Vec<(OsString, Secrecy)>,
    temp_roots: Vec<OsString>,
    /// The directories that hold everybody's homes, such as `/home`.
    home_roots: Vec<OsString>,
}

impl Hidden {
    pub fn new(temp_root: &Path, own: &[PathBuf]) -> Self {
        let mut home_roots = vec![resolve(Path::new("/home"))];
        home_roots.extend(windows_home_roots());

        let mut homes = vec![PathBuf::from("/root")];
        homes.extend(User::from_uid(getuid()).ok().flatten().map(|user| user.dir));
        homes.extend(std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute()));
        let in_home = fs::read_dir("/home").into_iter().flatten().flatten();
        let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
        homes.extend(in_home.filter(is_link).map(|entry| entry.path()));

        let mut roots = vec![("/dev".into(), Secrecy::Private), ("/etc".into(), Secrecy::Secret)];
        let homes = homes.iter().map(|home| resolve(home)).chain(home_roots.clone());
        let homes = homes.filter(|home| !NOT_HOMES.iter().any(|other| home == Path::new(other)));
        roots.extend(homes.map(|home| (home, Secrecy::Private)));
        let mut runs = vec![PathBuf::from("/run"), resolve(Path::new("/var/run"))];
        runs.dedup();
        for run in runs {
            let stores = SECRET_STORES.split_whitespace();
            roots.extend(stores.map(|store| (run.join(store), Secrecy::Secret)));
        }
        let spools = PRIVATE_SPOOLS.split_whitespace().map(|name| Path::new("/var").join(name));
        roots.extend(spools.flat_map(fs::canonicalize).map(|spool| (spool, Secrecy::Secret)));
        roots.extend(own.iter().map(|path| (resolve(path), Secrecy::Internal)));

        let mut temp_roots = vec![temp_root.into()];
        // Inside another dispatcher's task, all of our own files are in that dispatcher's scratch
        // directory, so it must not be hidden.
        if !temp_root.iter().any(is_scratch_name) {
            let usual = [DEFAULT_TEMP_ROOT, SPARE_TEMP_ROOT];
            temp_roots.extend(usual.map(|root| resolve(Path::new(root)).into()));
        }
        Self {
            roots: roots.into_iter().map(|(root, secrecy)| (root.into(), secrecy)).collect(),
            temp_roots,
            home_roots: home_roots.into_iter().map(OsString::from).collect(),
        }
    }

    /// Whether `path` is in some dispatcher's scratch directory.
    pub fn is_scratch(&self, path: &Path) -> bool {
        let mut below_roots = self.temp_roots.iter().flat_map(|root| path.strip_prefix(root));
        below_roots.any(|rest| rest.iter().next().is_some_and(is_scratch_name))
    }

    /// The highest secrecy among the hidden directories that contain `path`, or `None` if it is not
    /// hidden.
    pub fn secrecy(&self, path: &Path) -> Option<Secrecy> {
        if self.is_scratch(path) {
            return Some(Secrecy::Internal);
        }
        self.roots
            .iter()
            .filter(|(root, _)| is_within(path, root.as_ref()))
            .map(|&(_, secrecy)| secrecy)
            .max()
    }

    /// Whether `path` is itself a hidden directory, with at least this secrecy.
    pub fn is_root(&self, path: &Path, min_secrecy: Secrecy) -> bool {
        let in_temp_root =
            || self.temp_roots.iter().any(|root| path.parent() == Some(root.as_ref()));
        self.at_least(min_secrecy).any(|root| root.as_os_str() == path.as_os_str())
            || path.file_name().is_some_and(is_scratch_name) && in_temp_root()
    }

    /// Whether a hidden directory with at least this secrecy is somewhere below `directory`, or may
    /// appear there, as a scratch directory may.
    pub fn has_root_below(&self, directory: &Path, min_secrecy: Secrecy) -> bool {
        self.temp_roots.iter().any(|root| is_within(root.as_ref(), directory))
            || self
                .at_least(min_secrecy)
                .any(|root| is_within(root, directory) && root != directory)
    }

    /// A task can normally read its working directory. Cron and ssh start tasks in a home, so a
    /// home is never opened this way. Nor is `/`, `/dev/shm` or any hidden directory as a whole.
    pub fn is_too_wide(&self, path: &Path) -> bool {
        self.is_root(path, Secrecy::Private)
            || path == Path::new("/dev/shm")
            || path.parent().is_none_or(|parent| self.home_roots.iter().any(|root| root == parent))
    }

    /// Whether this directory is too wide for a hint to propose in place of single files in it.
    pub fn is_too_wide_to_propose(&self, directory: &Path) -> bool {
        self.is_too_wide(directory)
            || directory == Path::new("/etc")
            || self.has_root_below(directory, Secrecy::Private)
    }

    /// The inodes of the hidden directories, and of the directories above them.
    pub fn inodes(&self) -> HashSet<Inode> {
        let roots = self.roots.iter().map(|(root, _)| root).chain(&self.temp_roots);
        let paths: HashSet<&Path> = roots.flat_map(|root| Path::new(root).ancestors()).collect();
        paths.into_iter().filter_map(inode_at).collect()
    }

    fn at_least(&self, min_secrecy: Secrecy) -> impl Iterator<Item = &Path> {
        self.roots
            .iter()
            .filter(move |(_, secrecy)| *secrecy >= min_secrecy)
            .map(|(root, _)| root.as_ref())
    }
}

/// Under WSL, each Windows drive is mounted by its letter, as `/mnt/c`. Other entries of `/mnt` are
/// not looked into, since one may be a network mount that does not answer.
fn windows_home_roots() -> impl Iterator<Item = PathBuf> {
    let mounts = fs::read_dir("/mnt").into_iter().flatten().flatten();
    let drives = mounts.filter(|mount| matches!(mount.file_name().as_bytes(), [b'a'..=b'z']));
    drives.flat_map(|drive| drive.path().join("Users").canonicalize())
}

fn is_scratch_name(name: &std::ffi::OsStr) -> bool {
    name.as_bytes().starts_with(SCRATCH_PREFIX.as_bytes())
}

/// The canonical form of a path that need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

#[cfg(test)]
impl Hidden {
    /// An imaginary machine under `top`, which does not depend on the one that runs the tests.
    pub fn example(top: &Path) -> Self {
        let roots = [
            ("home", Secrecy::Private),
            ("etc", Secrecy::Secret),
            ("run/secrets", Secrecy::Secret),
            ("home/ann/state", Secrecy::Internal),
        ];
        Self {
            roots: roots.map(|(root, secrecy)| (top.join(root).into(), secrecy)).into(),
            temp_roots: vec![top.join("var/tmp").into()],
            home_roots: vec![top.join("home").into()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Secrecy::{Internal, Private, Secret};
    use super::*;

    fn hidden() -> Hidden {
        Hidden::example("/".as_ref())
    }

    #[test]
    fn a_path_has_the_highest_secrecy_of_the_directories_around_it() {
        for (path, secrecy) in [
            ("/usr/bin/env", None),
            ("/homework", None),
            ("/home", Some(Private)),
            ("/home/ann/notes", Some(Private)),
            ("/home/ann/state/db", Some(Internal)),
            ("/run/secrets/token", Some(Secret)),
            ("/var/tmp/file", None),
            ("/var/tmp/.dispatcher-scratch-1/0/tmp", Some(Internal)),
            ("/var/tmp/a/.dispatcher-scratch-1", None),
        ] {
            assert_eq!(hidden().secrecy(path.as_ref()), secrecy, "{path}");
        }
    }

    #[test]
    fn a_hidden_directory_is_found_from_above() {
        for (directory, min_secrecy, is_found) in [
            ("/run", Private, true),
            ("/run", Internal, false),
            ("/run/secrets", Private, false),
            ("/home/ann", Internal, true),
            ("/var/tmp", Internal, true),
            ("/srv", Private, false),
        ] {
            let found = hidden().has_root_below(directory.as_ref(), min_secrecy);
            assert_eq!(found, is_found, "{directory} {min_secrecy:?}");
        }
    }

    #[test]
    fn a_whole_home_is_too_wide_to_open_or_to_propose() {
        for (path, to_open, to_propose) in [
            ("/", true, true),
            ("/home", true, true),
            ("/home/bob", true, true),
            ("/dev/shm", true, true),
            ("/etc", true, true),
            ("/run", false, true),
            ("/var/tmp", false, true),
            ("/home/bob/project", false, false),
            ("/etc/nginx", false, false),
        ] {
            assert_eq!(hidden().is_too_wide(path.as_ref()), to_open, "{path}");
            assert_eq!(hidden().is_too_wide_to_propose(path.as_ref()), to_propose, "{path}");
        }
    }

    #[test]
    fn every_machine_hides_its_secrets_and_the_dispatchers_files() {
        let hidden = Hidden::new("/absent/tmp".as_ref(), &["/absent/state".into()]);
        for (path, secrecy) in [
            ("/dev/sda", Some(Private)),
            ("/etc/shadow", Some(Secret)),
            ("/run/user/1000/bus", Some(Secret)),
            ("/absent/state/db", Some(Internal)),
            ("/absent/tmp/.dispatcher-scratch-1", Some(Internal)),
            ("/usr/bin/env", None),
        ] {
            assert_eq!(hidden.secrecy(path.as_ref()), secrecy, "{path}");
        }
    }
}
