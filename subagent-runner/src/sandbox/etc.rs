//! Finding the part of `/etc` that everybody may read.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, RawDir, accessat, openat, statat};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::witness::Witness;

const ETC: &str = "/etc";

pub struct Survey {
    /// The fewest files and directories that cover the world-readable part.
    pub public: Vec<PathBuf>,
    /// Directories with something private below them, which are therefore covered piecemeal.
    pub mixed: Vec<Witness>,
    /// Where the links directly in `/etc` lead, such as `resolv.conf` into `/run`.
    pub linked_files: Vec<PathBuf>,
}

/// A survey that runs beside the rest of a dispatcher's start, of which it is the longest part.
pub struct HeadStart(Option<JoinHandle<Survey>>, Instant);

impl HeadStart {
    /// A server's first task may come much later.
    const FRESH: Duration = Duration::from_millis(50);

    /// Starts it on a thread of its own.
    pub fn begin() -> Self {
        Self(thread::Builder::new().spawn(survey).ok(), Instant::now())
    }

    pub(super) fn finish(self) -> Option<Survey> {
        self.0.filter(|_| self.1.elapsed() < Self::FRESH)?.join().ok()
    }
}

#[derive(Default)]
struct Walk {
    public: Vec<PathBuf>,
    mixed: Vec<Witness>,
    links: Vec<PathBuf>,
}

pub fn survey() -> Survey {
    let mut walk = Walk::default();
    // Every rule is copied at each start. An ordinary user, whom modes keep out, mostly needs one.
    if walk.visit(CWD, ETC.as_ref(), &mut ETC.into()) && !geteuid().is_root() {
        walk.public = vec![ETC.into()];
    }
    let targets = walk.links.iter().flat_map(|link| link.canonicalize());
    let linked_files = targets
        .filter(|target| target.metadata().is_ok_and(|of| of.is_file() && is_public(of.mode())))
        .collect();
    Survey { public: walk.public, mixed: walk.mixed, linked_files }
}

fn is_directory(mode: u32) -> bool {
    FileType::from_raw_mode(mode) == FileType::Directory
}

fn is_public(mode: u32) -> bool {
    let needed = if is_directory(mode) { 0o005 } else { 0o004 };
    mode & needed == needed
}

impl Walk {
    /// Adds the public entries of the directory `name` in `parent`, which is at `path`, and returns
    /// whether we can read no others. It spares the system calls that `std::fs` would add.
    fn visit(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &mut PathBuf) -> bool {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(directory) = openat(parent, name, flags, Mode::empty()) else { return false };
        let (mut buffer, mut all_public) = ([MaybeUninit::uninit(); 8 << 10], true);
        let (mut entries, is_top) = (RawDir::new(&directory, &mut buffer), path == Path::new(ETC));
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry else { return false };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if entry.file_type() == FileType::Symlink {
                self.links.extend(is_top.then(|| path.join(name)));
            } else if name != "." && name != ".." {
                path.push(name);
                all_public &= self.add(directory.as_fd(), name, path);
                path.pop();
            }
        }
        if !all_public || is_top {
            self.mixed.push(Witness::of(path));
        }
        all_public
    }

    /// Returns whether we can read only what is public of this entry.
    fn add(&mut self, directory: BorrowedFd<'_>, name: &OsStr, path: &mut PathBuf) -> bool {
        let Ok(stat) = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) else { return false };
        let (mode, before) = (stat.st_mode, self.public.len());
        if !is_public(mode) {
            let needed = if is_directory(mode) { Access::EXEC_OK } else { Access::READ_OK };
            // Without EACCESS, the check would leave out a capability that the task keeps.
            return accessat(directory, name, needed, AtFlags::EACCESS) == Err(Errno::ACCESS);
        }
        if is_directory(mode) && !self.visit(directory, name, path) {
            return false;
        }
        // A rule for mere links would cover nothing.
        let has_files = !is_directory(mode) || self.public.len() > before;
        self.public.truncate(before);
        self.public.extend(has_files.then(|| path.clone()));
        true
    }
}
