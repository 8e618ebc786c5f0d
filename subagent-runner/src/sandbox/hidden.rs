//! The places whose contents a task cannot read by default.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};

use super::is_within;

/// Each dispatcher keeps its tasks' `TMPDIR`s in one directory whose name starts with this.
pub const SCRATCH_PREFIX: &str = ".dispatcher-scratch-";

/// Where scratch directories go unless `TMPDIR` says otherwise. Hiding one takes a rule for each
/// of its siblings, and `/var/tmp` has far fewer, and steadier, entries than `/tmp`.
pub const DEFAULT_TEMP_ROOT: &str = "/var/tmp";

/// Directories under `/run` in which service managers and container engines keep credentials.
const SECRET_STORES: &str = "agenix agenix.d cloud-init containerd containers credentials \
    credstore credstore.encrypted docker host keys secrets secrets.d user vault";

/// System accounts have one of these as a home, and nothing private in it.
const NOT_HOMES: [&str; 6] = ["/", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/proc"];

/// How firmly a place is hidden, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    /// Homes and `/dev`: a working directory or a script inside one is readable.
    Private,
    /// `/etc` and secret stores: only a grant opens them.
    Secret,
    /// The dispatcher's own files: only a grant that names them opens them.
    Own,
}

pub struct Hidden {
    places: Vec<(PathBuf, Cover)>,
    temp_roots: Vec<PathBuf>,
    /// `/home`, resolved.
    all_homes: PathBuf,
}

impl Hidden {
    pub fn new(temp_root: &Path, own: &[PathBuf]) -> Self {
        let mut homes = vec![PathBuf::from("/root"), PathBuf::from("/home")];
        homes.extend(User::from_uid(getuid()).ok().flatten().map(|user| user.dir));
        homes.extend(std::env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute()));
        let in_home = fs::read_dir("/home").into_iter().flatten().flatten();
        let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
        homes.extend(in_home.filter(is_link).map(|entry| entry.path()));

        let mut places = vec![("/dev".into(), Cover::Private), ("/etc".into(), Cover::Secret)];
        let homes = homes.iter().map(|home| resolve(home));
        let homes = homes.filter(|home| !NOT_HOMES.iter().any(|other| home == Path::new(other)));
        places.extend(homes.map(|home| (home, Cover::Private)));
        let mut runs = vec![PathBuf::from("/run"), resolve(Path::new("/var/run"))];
        runs.dedup();
        for run in runs {
            let stores = SECRET_STORES.split_whitespace();
            places.extend(stores.map(|store| (run.join(store), Cover::Secret)));
        }
        places.extend(own.iter().map(|path| (resolve(path), Cover::Own)));

        let mut temp_roots = vec![temp_root.to_owned()];
        // Inside another dispatcher's task, that task's scratch directory is our whole world.
        if !temp_root.iter().any(is_scratch_name) {
            temp_roots.push(resolve(Path::new(DEFAULT_TEMP_ROOT)));
        }
        Self { places, temp_roots, all_homes: resolve(Path::new("/home")) }
    }

    /// The firmest cover over `path`.
    pub fn cover(&self, path: &Path) -> Option<Cover> {
        let mut below_roots = self.temp_roots.iter().flat_map(|root| path.strip_prefix(root));
        if below_roots.any(|rest| rest.iter().next().is_some_and(is_scratch_name)) {
            return Some(Cover::Own);
        }
        self.places
            .iter()
            .filter(|(place, _)| is_within(path, place))
            .map(|&(_, cover)| cover)
            .max()
    }

    /// Whether `path` is the top of a place that is hidden at least as firmly as `least`.
    pub fn is_place(&self, path: &Path, least: Cover) -> bool {
        let in_temp_root = || self.temp_roots.iter().any(|root| path.parent() == Some(root));
        self.at_least(least).any(|place| place.as_os_str() == path.as_os_str())
            || path.file_name().is_some_and(is_scratch_name) && in_temp_root()
    }

    /// Whether such a place is, or may come to be, somewhere below `directory`.
    pub fn lies_below(&self, directory: &Path, least: Cover) -> bool {
        self.temp_roots.iter().any(|root| is_within(root, directory))
            || self.at_least(least).any(|place| is_within(place, directory) && place != directory)
    }

    /// Whether `path` is too much to open just because a task starts there, as under cron or ssh.
    pub fn is_too_wide(&self, path: &Path) -> bool {
        self.is_place(path, Cover::Private)
            || path == Path::new("/dev/shm")
            || path.parent().is_none_or(|parent| parent == self.all_homes)
    }

    fn at_least(&self, least: Cover) -> impl Iterator<Item = &Path> {
        self.places.iter().filter(move |(_, cover)| *cover >= least).map(|(place, _)| &**place)
    }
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
