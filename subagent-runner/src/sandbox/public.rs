//! Finding the files that everybody may read, in a tree that also holds private ones.
//!
//! File modes do not keep root out of a private file, nor a user out of their own. So in `/etc`,
//! `/opt` and `/usr/local/etc`, a task gets rules for the world-readable files only.

use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::geteuid;
use rustix::fs::{Access, FileType, RawDir, accessat};

use super::directory_stamp::DirectoryStamp;

pub const ETC: &str = "/etc";

/// How many entries of one package, such as `/opt/app`, are examined before it is given up.
const MAX_PACKAGE_ENTRIES: usize = 500;
/// How many entries of a package's `bin` or `sbin` directory are examined before it is given up.
const MAX_PROGRAM_ENTRIES: usize = 2000;

/// The public part of a tree.
#[derive(Default)]
pub struct Survey {
    /// The fewest files and directories that cover the world-readable part.
    pub public: Vec<PathBuf>,
    /// Directories with something private below them. Their entries get separate rules.
    pub mixed: Vec<DirectoryStamp>,
    /// The links directly in `/etc`, such as a `resolv.conf` that leads into `/run`.
    links: Vec<PathBuf>,
}

/// A survey of `/etc` that runs in the background while the dispatcher starts, because it is the
/// slowest part of that start.
pub struct HeadStart {
    thread: Option<JoinHandle<Survey>>,
    started: Instant,
}

impl HeadStart {
    /// An older survey is thrown away. The first task of `serve` may come long after the start.
    const MAX_AGE: Duration = Duration::from_millis(50);

    /// Starts it on a thread of its own.
    pub fn begin() -> Self {
        Self { thread: thread::Builder::new().spawn(Survey::of_etc).ok(), started: Instant::now() }
    }

    pub(super) fn finish(self) -> Option<Survey> {
        if self.started.elapsed() >= Self::MAX_AGE {
            return None;
        }
        self.thread?.join().ok()
    }
}

impl Survey {
    pub fn of_etc() -> Self {
        let mut walk = Walk { found: Self::default(), entries_left: usize::MAX };
        let reads_nothing_private = walk.visit(AT_FDCWD, ETC.as_ref(), &mut ETC.into());
        // The kernel copies every rule each time that a task starts, so fewer are faster. If file
        // modes already keep the user out of everything private, one rule for `/etc` is enough.
        if reads_nothing_private && !geteuid().is_root() {
            walk.found.public = vec![ETC.into()];
        }
        walk.found
    }

    /// Surveys a directory of packages, such as `/opt`, which can hold millions of files.
    ///
    /// Of a package that is too large, only the programs get rules, because the broker cannot
    /// execute a file for a task. It opens the package's other public files on demand.
    pub fn of_packages(directory: &Path) -> Self {
        let mut all = Self { mixed: vec![DirectoryStamp::of(directory)], ..Self::default() };
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let package = entry.path();
            let parts = match Self::of_small_tree(&package, MAX_PACKAGE_ENTRIES) {
                Some(whole) => vec![whole],
                None => ["bin", "sbin"]
                    .iter()
                    .filter_map(|name| {
                        Self::of_small_tree(&package.join(name), MAX_PROGRAM_ENTRIES)
                    })
                    .collect(),
            };
            for part in parts {
                all.public.extend(part.public);
                all.mixed.extend(part.mixed);
            }
        }
        all
    }

    /// `None` if the tree has more entries than `limit`.
    fn of_small_tree(top: &Path, limit: usize) -> Option<Self> {
        let mut walk = Walk { found: Self::default(), entries_left: limit };
        // Landlock checks a link's target, so the link needs no rule.
        if !top.is_symlink() {
            walk.add(AT_FDCWD, top.as_os_str(), &mut top.to_owned());
        }
        (walk.entries_left > 0).then_some(walk.found)
    }

    /// The public files to which the links directly in `/etc` lead.
    pub fn linked_files(&self) -> impl Iterator<Item = PathBuf> {
        let targets = self.links.iter().flat_map(|link| link.canonicalize());
        targets
            .filter(|target| target.metadata().is_ok_and(|of| of.is_file() && is_public(of.mode())))
    }
}

/// Whether everybody may read the file at a canonical path, and reach it.
pub fn is_public_file(path: &Path) -> bool {
    path.ancestors()
        .all(|ancestor| ancestor.symlink_metadata().is_ok_and(|of| is_public(of.mode())))
}

fn is_directory(mode: u32) -> bool {
    mode & libc::S_IFMT == libc::S_IFDIR
}

fn is_public(mode: u32) -> bool {
    let needed = if is_directory(mode) { 0o005 } else { 0o004 };
    mode & needed == needed
}

struct Walk {
    found: Survey,
    entries_left: usize,
}

impl Walk {
    /// Adds the public entries of the directory `name` in `parent`, whose full path is `path`.
    /// Returns whether the user can read nothing else in it. It works with descriptors, because
    /// `std::fs` would make more system calls.
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &mut PathBuf) -> bool {
        let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let Ok(directory) = openat(parent, name, flags, Mode::empty()) else { return false };
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut entries = RawDir::new(&directory, &mut buffer);
        let is_etc = path == Path::new(ETC);
        let mut all_public = true;
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry else { return false };
            if self.entries_left == 0 {
                return false;
            }
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if entry.file_type() == FileType::Symlink {
                if is_etc {
                    self.found.links.push(path.join(name));
                }
            } else if name != "." && name != ".." {
                self.entries_left -= 1;
                path.push(name);
                all_public &= self.add(directory.as_fd(), name, path);
                path.pop();
            }
        }
        if !all_public || is_etc {
            self.found.mixed.push(DirectoryStamp::of(path));
        }
        all_public
    }

    /// Adds the public part of one entry. Returns whether the user can read nothing else of it.
    fn add(&mut self, directory: BorrowedFd<'_>, name: &OsStr, path: &mut PathBuf) -> bool {
        let Ok(stat) = fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW) else { return false };
        let mode = stat.st_mode;
        if !is_public(mode) {
            let needed = if is_directory(mode) { Access::EXEC_OK } else { Access::READ_OK };
            // Without EACCESS, the check would leave out a capability that the task keeps. nix goes
            // through glibc, which before 2.33 does not pass that flag to the kernel.
            let checked = accessat(directory, name, needed, rustix::fs::AtFlags::EACCESS);
            return checked == Err(rustix::io::Errno::ACCESS);
        }
        let before = self.found.public.len();
        if is_directory(mode) && !self.visit(directory, name, path) {
            return false;
        }
        // A directory that holds only links needs no rule.
        let has_files = !is_directory(mode) || self.found.public.len() > before;
        self.found.public.truncate(before);
        if has_files {
            self.found.public.push(path.clone());
        }
        true
    }
}
