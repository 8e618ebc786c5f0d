//! From a task's grants to the paths that it may read and write.
//!
//! Landlock can only allow, and a rule covers everything below its path. So "all of `/` except
//! `/var/mail`" becomes one rule for each entry of `/` other than `/var`, and one for each entry of
//! `/var` other than `mail`.
//!
//! The kernel copies every rule each time that a task starts. So the plain files of a crowded
//! directory get no rules if the broker can open them for the task, as it does a file that is newer
//! than the rules.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::access::{Access, PathAndInode};
use super::directory_stamp::DirectoryStamp;
use super::hidden::{Hidden, Secrecy};
use super::is_within;
use super::public::{ETC, HeadStart, Survey, is_public_file};
use super::rules::{Inode, inode_at};
use super::support::{Brokering, landlock_abi, probe_brokering};

/// Where the system keeps its programs, its libraries and the kernel's state.
const SYSTEM_DIRECTORIES: &str =
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /snap /nix/store /gnu/store /proc /sys";

/// Software in these often keeps keys and data beside its programs, so [`ReadBase::Workspace`]
/// includes only their public files.
const PACKAGE_DIRECTORIES: [&str; 2] = ["/opt", "/usr/local/etc"];

/// A directory with more entries than this is crowded.
const MAX_UNCROWDED_ENTRIES: usize = 300;

/// How long the shared rules are reused. A `chmod` deep in `/etc` changes no directory that has a
/// stamp, so it can take this long to be noticed.
const BASE_LIFETIME: Duration = Duration::from_secs(1);
/// They are also reused for this many times as long as their survey took, which is longer only if a
/// directory with very many entries needs a rule for each.
const SURVEY_BACK_OFF: u32 = 20;

/// What a task may read before any grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadBase {
    /// All that the caller can read, except homes, secrets and devices.
    Machine,
    /// System directories, and the public part of `/etc`, `/opt` and `/usr/local/etc`.
    Workspace,
}

impl ReadBase {
    /// Whether this base is meant to include the file at a canonical path, in a directory whose
    /// entries have separate rules. Such a file can lack a rule, for example because it is newer
    /// than the rules.
    pub(super) fn includes(self, file: &Path, hidden: &Hidden) -> bool {
        match (hidden.secrecy(file), self) {
            (Some(Secrecy::Secret), _) => is_within(file, ETC.as_ref()) && is_public_file(file),
            (Some(Secrecy::Private | Secrecy::Internal), _) => false,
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
    /// What the task may read before any grant.
    pub base: ReadBase,
    /// Paths that the task may read without asking, such as its working directory. A whole home or
    /// a secret directory is never opened this way.
    pub implied: Vec<PathBuf>,
    /// Files that the task names, such as its script. They are readable even in a secret directory.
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
    /// The directories whose entries have separate rules. Rules bind to inodes, so they are out of
    /// date once an entry is added or replaced, as by log rotation.
    stamps: Vec<DirectoryStamp>,
    /// The inodes behind the rules outside `/etc`, which a mount changes without any stamp's notice.
    inodes: HashSet<Inode>,
}

impl Base {
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.readable.contains(ancestor.as_os_str()))
    }

    /// Whether it has all of a directory that is not hidden, by rules for its entries.
    fn has_split(&self, directory: &Path) -> bool {
        self.kind == ReadBase::Machine
            && self.hidden.secrecy(directory).is_none()
            && self.stamps.iter().any(|stamp| stamp.directory() == directory)
    }

    fn is_unchanged(&self) -> bool {
        self.stamps.iter().all(DirectoryStamp::is_unchanged)
    }
}

struct KeptBase {
    base: Arc<Base>,
    expires: Instant,
}

/// Knows what is hidden on this machine, and keeps the rules that tasks share.
pub struct Policy {
    hidden: Hidden,
    /// By [`ReadBase`], and then by whether the broker may stand in for rules.
    bases: [[Mutex<Option<KeptBase>>; 2]; 2],
    head_start: Mutex<Option<HeadStart>>,
}

impl Policy {
    /// `temp_root` is the canonical directory that holds this dispatcher's scratch directory, and
    /// `own` is what else it keeps from its tasks, such as its state.
    pub fn new(temp_root: &Path, own: &[PathBuf], head_start: Option<HeadStart>) -> Self {
        let head_start = Mutex::new(head_start);
        Self { hidden: Hidden::new(temp_root, own), bases: Default::default(), head_start }
    }

    /// What a task with these grants may read and write, as the file system is now. `is_watched`
    /// says that each file which is opened under these rules is first shown to the broker, if this
    /// machine allows one.
    pub fn access(&self, grants: &Grants, is_watched: bool) -> Access {
        let base = self.base(grants.base, is_watched && grants.base == ReadBase::Machine);
        let mut read = Vec::new();
        for path in grants.implied.iter().filter(|path| !base.covers(path) && !base.has_split(path))
        {
            let is_secret = self.hidden.secrecy(path) >= Some(Secrecy::Secret);
            if !is_secret && !self.hidden.is_too_wide(path) {
                self.add_except_hidden(path, Secrecy::Private, false, &mut read, &mut Vec::new());
            }
        }
        let is_internal = |path: &&PathBuf| self.hidden.secrecy(path) == Some(Secrecy::Internal);
        read.extend(grants.named.iter().filter(|path| !is_internal(path)).cloned());
        for path in &grants.read {
            self.add_except_hidden(path, Secrecy::Internal, false, &mut read, &mut Vec::new());
        }
        // After sorting, a directory comes just before the paths inside it, which need no rule of
        // their own.
        read.retain(|path| !base.covers(path));
        read.sort_unstable();
        read.dedup_by(|path, kept| path.starts_with(kept));
        let with_inodes =
            |paths: Vec<PathBuf>| paths.into_iter().filter_map(PathAndInode::at).collect();
        let granted_reads = grants.read.clone();
        Access {
            read: with_inodes(read),
            write: with_inodes(grants.write.clone()),
            granted_reads,
            base,
        }
    }

    fn base(&self, kind: ReadBase, uses_broker: bool) -> Arc<Base> {
        let mut kept = crate::lock(&self.bases[kind as usize][usize::from(uses_broker)]);
        let unchanged = kept.as_ref().filter(|kept| kept.base.is_unchanged());
        if let Some(KeptBase { base, expires }) = unchanged
            && Instant::now() < *expires
        {
            return Arc::clone(base);
        }
        let began = Instant::now();
        let new = self.survey(kind, uses_broker);
        // Each slot would build its ruleset again for a new base, so an equal one is not used.
        let is_equal = |old: &&Arc<Base>| old.readable == new.readable && old.inodes == new.inodes;
        let equal = unchanged.map(|kept| &kept.base).filter(is_equal).cloned();
        let base = equal.unwrap_or_else(|| Arc::new(new));
        let expires = Instant::now() + BASE_LIFETIME.max(began.elapsed() * SURVEY_BACK_OFF);
        Arc::clone(&kept.insert(KeptBase { base, expires }).base)
    }

    fn survey(&self, kind: ReadBase, uses_broker: bool) -> Base {
        let mut readable = Vec::new();
        let mut stamps = Vec::new();
        let roots = match kind {
            ReadBase::Machine => vec![PathBuf::from("/")],
            ReadBase::Workspace => workspace_roots(&mut stamps),
        };
        for root in roots.iter().filter(|root| self.hidden.secrecy(root).is_none()) {
            self.add_except_hidden(root, Secrecy::Private, uses_broker, &mut readable, &mut stamps);
        }
        // A rule applies to its inode under every path. If a visible directory is bind-mounted at a
        // hidden path, a rule for the first would open the second.
        let hidden_inodes = self.hidden.inodes();
        let mut inodes = HashSet::new();
        readable.retain(|path| {
            let inode = inode_at(path).filter(|inode| !hidden_inodes.contains(inode));
            inodes.extend(inode);
            inode.is_some()
        });
        let early = crate::lock(&self.head_start).take().and_then(HeadStart::finish);
        let etc = early.unwrap_or_else(Survey::of_etc);
        readable.extend(etc.linked_files().filter(|file| self.hidden.secrecy(file).is_none()));
        readable.extend(etc.public);
        stamps.extend(etc.mixed);
        let readable = readable.into_iter().map(PathBuf::into_os_string).collect();
        Base { kind, hidden: self.hidden.clone(), readable, stamps, inodes }
    }

    /// Adds paths to `open` that together cover `path`, except for the hidden directories below it
    /// that have at least `min_secrecy`.
    fn add_except_hidden(
        &self,
        path: &Path,
        min_secrecy: Secrecy,
        uses_broker: bool,
        open: &mut Vec<PathBuf>,
        stamps: &mut Vec<DirectoryStamp>,
    ) {
        if !self.hidden.has_root_below(path, min_secrecy) {
            open.push(path.to_owned());
            return;
        }
        stamps.push(DirectoryStamp::of(path));
        let mut entries: Vec<PathBuf> = entries_without_links(path).collect();
        if uses_broker && entries.len() > MAX_UNCROWDED_ENTRIES && has_broker() {
            entries.retain(|entry| !is_plain_file(entry));
        }
        for entry in entries {
            if !self.hidden.is_root(&entry, min_secrecy) {
                self.add_except_hidden(&entry, min_secrecy, uses_broker, open, stamps);
            }
        }
    }
}

/// Whether runners get a broker on this machine. Finding out takes a thread, so it is done only if it
/// matters.
fn has_broker() -> bool {
    static HAS_BROKER: OnceLock<bool> = OnceLock::new();
    let probe = || landlock_abi().and_then(probe_brokering).is_ok_and(|it| it != Brokering::None);
    *HAS_BROKER.get_or_init(probe)
}

/// The broker can open such a file for a task. It cannot execute one for it.
fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|of| of.is_file() && of.mode() & 0o111 == 0)
}

/// The system directories without the package directories, and the public part of those.
fn workspace_roots(stamps: &mut Vec<DirectoryStamp>) -> Vec<PathBuf> {
    let mut roots: Vec<PathBuf> =
        SYSTEM_DIRECTORIES.split_whitespace().flat_map(fs::canonicalize).collect();
    for directory in package_directories() {
        // To leave out `/usr/local/etc`, replace `/usr` with its entries, and then `/usr/local`
        // with its entries.
        while let Some(index) = roots.iter().position(|root| is_within(&directory, root)) {
            let above = roots.swap_remove(index);
            if above != directory {
                stamps.push(DirectoryStamp::of(&above));
                roots.extend(entries_without_links(&above));
            }
        }
        let survey = Survey::of_packages(&directory);
        roots.extend(survey.public);
        stamps.extend(survey.mixed);
    }
    roots
}

/// The entries of a directory, except symbolic links. Landlock checks a link's target, so the link
/// needs no rule.
fn entries_without_links(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
    entries.filter(move |entry| !is_link(entry)).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 7] = [
        "srv/data",
        "home/ann/notes",
        "home/ann/project/main.py",
        "home/ann/state/db",
        "run/secrets/app/token",
        "var/tmp/file",
        "var/tmp/.dispatcher-scratch-1/file",
    ];

    /// Those of [`FILES`] that a task may read on an example machine, once `grant` has added `path`.
    fn readable(base: ReadBase, grant: fn(&mut Grants, PathBuf), path: &str) -> Vec<&'static str> {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        for file in FILES {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), "").unwrap();
        }
        let hidden = Hidden::example(&top);
        let policy = Policy { hidden, bases: Default::default(), head_start: Mutex::default() };
        let mut grants =
            Grants { base, implied: vec![], named: vec![], read: vec![], write: vec![] };
        grant(&mut grants, top.join(path));
        let access = policy.access(&grants, false);
        FILES.into_iter().filter(|file| access.can_read(&top.join(file))).collect()
    }

    #[test]
    fn a_base_opens_nothing_hidden() {
        for (base, expected) in
            [(ReadBase::Machine, &["srv/data", "var/tmp/file"][..]), (ReadBase::Workspace, &[])]
        {
            assert_eq!(readable(base, |_, _| {}, ""), expected, "{base:?}");
        }
    }

    #[test]
    fn a_working_directory_opens_no_whole_home_and_no_secret() {
        for (path, expected) in [
            ("home/ann/project", &["home/ann/project/main.py"][..]),
            ("var/tmp", &["var/tmp/file"]),
            ("home/ann", &[]),
            ("home", &[]),
            ("run", &[]),
            ("run/secrets/app", &[]),
        ] {
            let opened =
                readable(ReadBase::Workspace, |grants, path| grants.implied.push(path), path);
            assert_eq!(opened, expected, "{path}");
        }
    }

    #[test]
    fn a_named_file_opens_unless_it_is_the_dispatchers() {
        for (path, is_opened) in [
            ("home/ann/notes", true),
            ("run/secrets/app/token", true),
            ("home/ann/state/db", false),
            ("var/tmp/.dispatcher-scratch-1/file", false),
        ] {
            let opened =
                readable(ReadBase::Workspace, |grants, path| grants.named.push(path), path);
            assert_eq!(opened, if is_opened { vec![path] } else { vec![] });
        }
    }

    #[test]
    fn a_grant_opens_the_dispatchers_files_only_if_it_names_them() {
        for (path, expected) in [
            ("run", &["run/secrets/app/token"][..]),
            ("home", &["home/ann/notes", "home/ann/project/main.py"]),
            ("var", &["var/tmp/file"]),
            ("home/ann/state", &["home/ann/state/db"]),
        ] {
            let opened = readable(ReadBase::Workspace, |grants, path| grants.read.push(path), path);
            assert_eq!(opened, expected, "{path}");
        }
    }
}
