//! From a task's grants to the paths that it may read and write.
//!
//! Landlock can only allow, and a rule covers everything below its path. So "all of `/` except
//! the homes" becomes a rule for each sibling on the way down to a hidden place.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::access::{Access, Anchor};
use super::hidden::{Cover, Hidden};
use super::is_within;
use super::public::{ETC, HeadStart, Survey, is_public_file};
use super::rules::inode_at;
use super::witness::Witness;

/// Where the system keeps its programs, its libraries and the kernel's state.
const SYSTEM_DIRECTORIES: &str =
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /snap /nix/store /gnu/store /proc /sys";

/// Software in these often keeps keys and data beside its programs, so [`ReadBase::Workspace`]
/// includes only their public files.
const PACKAGE_DIRECTORIES: [&str; 2] = ["/opt", "/usr/local/etc"];

/// A change of mode deep in `/etc` alters no directory that we watch, so it takes this long to
/// be noticed.
const BASE_LIFETIME: Duration = Duration::from_secs(1);

/// What a task may read before any grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadBase {
    /// All that the caller can read, except homes, secrets and devices.
    Machine,
    /// System directories, and the public part of `/etc`, `/opt` and `/usr/local/etc`.
    Workspace,
}

impl ReadBase {
    /// Whether the file at a canonical path belongs to this base, for the places that the rules
    /// cover piecemeal. A file there can lack a rule, as one that is newer than the rules does.
    pub(super) fn includes(self, file: &Path, hidden: &Hidden) -> bool {
        match (hidden.cover(file), self) {
            (Some(Cover::Secret), _) => is_within(file, ETC.as_ref()) && is_public_file(file),
            (Some(Cover::Private | Cover::Own), _) => false,
            (None, Self::Machine) => true,
            (None, Self::Workspace) => {
                package_directories().any(|directory| is_within(file, &directory))
                    && is_public_file(file)
            }
        }
    }
}

fn package_directories() -> impl Iterator<Item = PathBuf> {
    PACKAGE_DIRECTORIES.into_iter().flat_map(fs::canonicalize)
}

/// The paths that a task asks for. All are canonical.
#[derive(Clone, Debug)]
pub struct Grants {
    /// Where reading starts.
    pub base: ReadBase,
    /// Paths that come with the task, such as its working directory. They open no whole home and
    /// nothing secret.
    pub implied: Vec<PathBuf>,
    /// Files that the task names, such as its script. They open even in a secret place.
    pub named: Vec<PathBuf>,
    /// Explicit grants to read.
    pub read: Vec<PathBuf>,
    /// Explicit grants to read and write.
    pub write: Vec<PathBuf>,
}

/// The rules that all tasks with one [`ReadBase`] share.
#[derive(Debug)]
pub(super) struct Base {
    pub kind: ReadBase,
    pub hidden: Hidden,
    pub readable: HashSet<OsString>,
    /// The directories that are covered piecemeal. Rules bind to inodes, so when an entry of one
    /// is added or replaced, as by log rotation, the rules are out of date.
    witnesses: Vec<Witness>,
    made: Instant,
}

impl Base {
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.readable.contains(ancestor.as_os_str()))
    }

    fn is_current(&self) -> bool {
        self.made.elapsed() < BASE_LIFETIME && self.witnesses.iter().all(Witness::is_unchanged)
    }
}

/// Knows what is hidden on this machine, and keeps the rules that tasks share.
pub struct Policy {
    hidden: Hidden,
    bases: [Mutex<Option<Arc<Base>>>; 2],
    head_start: Mutex<Option<HeadStart>>,
}

impl Policy {
    /// `temp_root` is the canonical directory that holds this dispatcher's scratch directory, and
    /// `own` is what else it keeps from its tasks, such as its state.
    pub fn new(temp_root: &Path, own: &[PathBuf], head_start: HeadStart) -> Self {
        let head_start = Mutex::new(Some(head_start));
        Self { hidden: Hidden::new(temp_root, own), bases: Default::default(), head_start }
    }

    /// What a task with these grants may read and write, as the file system is now.
    pub fn access(&self, grants: &Grants) -> Access {
        let base = self.base(grants.base);
        let mut read = Vec::new();
        for path in grants.implied.iter().filter(|path| !base.covers(path)) {
            let is_secret = self.hidden.cover(path) >= Some(Cover::Secret);
            if !is_secret && !self.hidden.is_too_wide(path) {
                self.open_around(path, Cover::Private, &mut read, &mut Vec::new());
            }
        }
        let is_ours = |path: &&PathBuf| self.hidden.cover(path) == Some(Cover::Own);
        read.extend(grants.named.iter().filter(|path| !is_ours(path)).cloned());
        for path in &grants.read {
            self.open_around(path, Cover::Own, &mut read, &mut Vec::new());
        }
        // Sorted, a directory comes just before all that it makes redundant.
        read.retain(|path| !base.covers(path));
        read.sort_unstable();
        read.dedup_by(|path, kept| path.starts_with(kept));
        let anchors = |paths: Vec<PathBuf>| paths.into_iter().filter_map(Anchor::at).collect();
        let granted_reads = grants.read.clone();
        Access { read: anchors(read), write: anchors(grants.write.clone()), granted_reads, base }
    }

    fn base(&self, kind: ReadBase) -> Arc<Base> {
        let mut kept = crate::lock(&self.bases[kind as usize]);
        match &*kept {
            Some(base) if base.is_current() => Arc::clone(base),
            _ => Arc::clone(kept.insert(Arc::new(self.survey(kind)))),
        }
    }

    fn survey(&self, kind: ReadBase) -> Base {
        let mut readable = Vec::new();
        let mut witnesses = Vec::new();
        let roots = match kind {
            ReadBase::Machine => vec![PathBuf::from("/")],
            ReadBase::Workspace => workspace_roots(&mut witnesses),
        };
        for root in roots.iter().filter(|root| self.hidden.cover(root).is_none()) {
            self.open_around(root, Cover::Private, &mut readable, &mut witnesses);
        }
        // A rule holds for its inode by any path, so one for the source of a bind mount would open
        // what is hidden at its target.
        let off_limits = self.hidden.inodes();
        readable.retain(|path| inode_at(path).is_some_and(|inode| !off_limits.contains(&inode)));
        let early = crate::lock(&self.head_start).take().and_then(HeadStart::finish);
        let etc = early.unwrap_or_else(Survey::of_etc);
        readable.extend(etc.linked_files().filter(|file| self.hidden.cover(file).is_none()));
        readable.extend(etc.public);
        witnesses.extend(etc.mixed);
        let readable = readable.into_iter().map(PathBuf::into_os_string).collect();
        Base { kind, hidden: self.hidden.clone(), readable, witnesses, made: Instant::now() }
    }

    /// Adds to `open` what covers `path`, except for places below it that are hidden at least as
    /// firmly as `least`.
    fn open_around(
        &self,
        path: &Path,
        least: Cover,
        open: &mut Vec<PathBuf>,
        witnesses: &mut Vec<Witness>,
    ) {
        if !self.hidden.lies_below(path, least) {
            return open.push(path.to_owned());
        }
        witnesses.push(Witness::of(path));
        for entry in entries_without_links(path) {
            if !self.hidden.is_place(&entry, least) {
                self.open_around(&entry, least, open, witnesses);
            }
        }
    }
}

/// The system directories without the package directories, and the public part of those.
fn workspace_roots(witnesses: &mut Vec<Witness>) -> Vec<PathBuf> {
    let mut roots: Vec<PathBuf> =
        SYSTEM_DIRECTORIES.split_whitespace().flat_map(fs::canonicalize).collect();
    for directory in package_directories() {
        // `/usr` gives way to its entries, and then `/usr/local` to its own.
        while let Some(index) = roots.iter().position(|root| is_within(&directory, root)) {
            let above = roots.swap_remove(index);
            if above != directory {
                witnesses.push(Witness::of(&above));
                roots.extend(entries_without_links(&above));
            }
        }
        let survey = Survey::of_packages(&directory);
        roots.extend(survey.public);
        witnesses.extend(survey.mixed);
    }
    roots
}

/// A link is followed before rules apply, so only its target's place matters.
fn entries_without_links(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
    entries.filter(move |entry| !is_link(entry)).map(|entry| entry.path())
}
