//! A slot's private `TMPDIR`, and removing whatever a script built in it.

use std::ffi::{CStr, CString};
use std::fs::{self, File, FileTimes};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, fstatat};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

/// The name of the `TMPDIR` inside a slot's directory.
pub const NAME: &str = "tmp";

/// The `TMPDIR` of a runner's tasks. It is emptied between tasks and never made again, because
/// Landlock rules bind to its inode.
pub(crate) struct TmpDir {
    path: PathBuf,
    dir: File,
    is_in_memory: bool,
    pristine: fs::Metadata,
    /// The extended attributes that it was made with, such as an SELinux label.
    pristine_attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

/// What a task has left in its `TMPDIR`.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// The length of the longest file.
    pub longest: u64,
    /// The space that all files took up.
    pub bytes: u64,
}

/// The space that a file with this `st_blocks` takes up. The holes in a sparse file take none.
pub(crate) fn allocated_bytes(blocks: u64) -> u64 {
    blocks * 512
}

impl TmpDir {
    pub fn open(slot: &Path) -> io::Result<Self> {
        let path = slot.join(NAME);
        let dir = open_directory(&path)?;
        Ok(Self {
            is_in_memory: fstatfs(&dir)?.filesystem_type() == TMPFS_MAGIC,
            pristine: dir.metadata()?,
            pristine_attributes: attributes_of(&dir),
            path,
            dir,
        })
    }

    pub fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the directory as it was when new. Returns what it held, and whether a later task would
    /// be unable to tell that it has been used.
    pub fn reset(&mut self) -> io::Result<(Leftovers, bool)> {
        let identity = |of: &fs::Metadata| (of.dev(), of.ino(), of.uid(), of.gid(), of.size());
        let times = |of: &fs::Metadata| (of.modified().ok(), of.ctime(), of.ctime_nsec());
        let now = fs::symlink_metadata(&self.path)?;
        let untouched = identity(&now) == identity(&self.pristine)
            && now.mode() == self.pristine.mode()
            && times(&now) == times(&self.pristine)
            // Timestamps can be as coarse as a scheduler tick, which is longer than a task.
            && names_in(self.dir.as_fd())?.is_empty();
        if untouched {
            return Ok((
                Leftovers::default(),
                attributes_of(&self.dir) == self.pristine_attributes,
            ));
        }
        self.dir.set_permissions(fs::Permissions::from_mode(0o700))?;
        let leftovers = empty(self.dir.as_fd())?;
        let now = SystemTime::now();
        self.dir.set_times(FileTimes::new().set_accessed(now).set_modified(now))?;
        let before = std::mem::replace(&mut self.pristine, fs::symlink_metadata(&self.path)?);
        let is_as_new = identity(&before) == identity(&self.pristine)
            && attributes_of(&self.dir) == self.pristine_attributes;
        Ok((leftovers, is_as_new))
    }
}

/// The names and values of a directory's extended attributes, which include its ACLs.
fn attributes_of(directory: &File) -> Vec<(Vec<u8>, Vec<u8>)> {
    let size = rustix::fs::flistxattr_query(directory).unwrap_or(0);
    if size == 0 {
        return Vec::new();
    }
    let mut names = vec![0; size];
    let _ = rustix::fs::flistxattr(directory, &mut names[..]);
    let with_value = |name: &[u8]| {
        let size = rustix::fs::fgetxattr_query(directory, name).unwrap_or(0);
        let mut value = vec![0; size];
        let _ = rustix::fs::fgetxattr(directory, name, &mut value[..]);
        (name.to_vec(), value)
    };
    names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(with_value).collect()
}

/// Marks a scratch directory as in use for as long as the result is open.
pub fn hold(scratch: &Path) -> io::Result<File> {
    let directory = open_directory(scratch)?;
    directory.lock_shared()?;
    Ok(directory)
}

/// Removes a scratch directory of this user's that no process holds.
pub fn remove_if_abandoned(scratch: &Path) {
    if let Ok(directory) = open_directory(scratch)
        && directory.metadata().is_ok_and(|of| of.uid() == geteuid().as_raw())
        && directory.try_lock().is_ok()
    {
        let _ = remove_tree(scratch);
    }
}

/// Opens a directory, but not a link to one.
fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

/// Removes a directory of ours, whatever its depth and the modes inside it.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fs::remove_dir_all(path).or_else(|_| {
        empty(open_directory(path)?.as_fd())?;
        fs::remove_dir(path)
    })
}

/// Empties `top`, and returns what was in it.
///
/// Each directory is moved up into `top` before it is entered. A deep tree therefore needs neither
/// recursion nor many descriptors. A mount point cannot be moved, so it is never entered.
fn empty(top: BorrowedFd<'_>) -> io::Result<Leftovers> {
    let mut leftovers = Leftovers::default();
    let mut moved: Vec<CString> = Vec::new();
    let mut fresh_name = RandomState::new().hash_one(()) >> 1;
    let mut clear = |dir: BorrowedFd<'_>, moved: &mut Vec<CString>| -> io::Result<()> {
        for name in names_in(dir)? {
            let stat = fstatat(dir, &*name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
            if stat.st_mode & libc::S_IFMT == libc::S_IFDIR {
                fresh_name += 1;
                let new_name = CString::new(fresh_name.to_string())?;
                fchmodat(dir, &*name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)?;
                renameat(dir, &*name, top, &*new_name)?;
                moved.push(new_name);
            } else {
                leftovers.longest = leftovers.longest.max(stat.st_size as u64);
                // A file with several names counts when the last of them goes.
                if stat.st_nlink == 1 {
                    leftovers.bytes += allocated_bytes(stat.st_blocks as u64);
                }
                unlinkat(dir, &*name, UnlinkatFlags::NoRemoveDir)?;
            }
        }
        Ok(())
    };
    clear(top, &mut moved)?;
    while let Some(name) = moved.pop() {
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        clear(openat(top, &*name, flags, Mode::empty())?.as_fd(), &mut moved)?;
        unlinkat(top, &*name, UnlinkatFlags::RemoveDir)?;
    }
    Ok(leftovers)
}

fn names_in(dir: BorrowedFd<'_>) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    // This runs after every task, and `nix::dir::Dir` makes more system calls.
    for entry in rustix::fs::Dir::read_from(dir)? {
        let entry = entry?;
        let name: &CStr = entry.file_name();
        if name != c"." && name != c".." {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}
