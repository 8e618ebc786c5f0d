//! The paths that one task may read and write, and the Landlock ruleset that says so.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2, readlink};
use nix::sys::stat::{Mode, fstat};

use super::policy::Base;
use super::rules::{Inode, PathRules, Right};
use crate::tmpdir;

/// A task starts without a controlling terminal, so `/dev/tty` can only lead to one that it made.
const STANDARD_DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Later ABIs add controls on UDP and Unix sockets. The seccomp filter already provides those on
/// every kernel.
const NEWEST_ABI_USED: u8 = 6;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Whether every task may read and write the device at this canonical path.
pub fn is_standard_device(path: &Path) -> bool {
    STANDARD_DEVICES.iter().any(|device| path.as_os_str() == *device)
}

/// A path, and the inode that it named when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PathAndInode {
    path: PathBuf,
    inode: Inode,
}

impl PathAndInode {
    pub fn at(path: PathBuf) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self { path, inode: (metadata.dev(), metadata.ino()) })
    }
}

/// Landlock rules, ready to be entered.
pub struct Rules {
    /// The ruleset.
    pub fd: OwnedFd,
    /// A digest that is equal for rulesets with the same rights on the same inodes. A Landlock
    /// domain holds its inodes, so their numbers cannot be reused while a warm interpreter is in
    /// it.
    pub digest: u64,
    /// A copy of the rules, for working out what they refuse.
    pub paths: Arc<PathRules>,
}

impl Rules {
    /// A second handle on the same rules.
    pub fn try_clone(&self) -> std::io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, digest: self.digest, paths: Arc::clone(&self.paths) })
    }
}

/// What a task may read and write. Tasks with equal `Access` can share a ruleset.
#[derive(Clone, Debug)]
pub struct Access {
    pub(super) base: Arc<Base>,
    pub(super) read: Vec<PathAndInode>,
    pub(super) write: Vec<PathAndInode>,
    /// The paths of `allow_read`, even where the base covers them.
    pub(super) granted_reads: Vec<PathBuf>,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.base, &other.base)
            && self.read == other.read
            && self.write == other.write
            && self.granted_reads == other.granted_reads
    }
}

impl Access {
    /// The paths that the task may read in addition to its [`ReadBase`](super::ReadBase).
    pub fn also_readable(&self) -> impl Iterator<Item = &Path> {
        self.read.iter().map(|entry| &*entry.path)
    }

    /// Whether the task may read the file at a canonical path outside its slot.
    pub fn can_read(&self, path: &Path) -> bool {
        self.base.covers(path)
            || self.also_readable().any(|root| path.starts_with(root))
            || self.can_write(path)
            || path.is_file() && self.base.kind.includes(path, &self.base.hidden)
    }

    /// Whether the task may write at a canonical path outside its slot.
    pub fn can_write(&self, path: &Path) -> bool {
        self.write.iter().any(|root| path.starts_with(&root.path)) || is_standard_device(path)
    }

    /// Whether this directory is too wide for a hint to propose in place of single files in it.
    pub fn is_too_wide_to_propose(&self, directory: &Path) -> bool {
        self.base.hidden.is_too_wide_to_propose(directory)
    }

    /// Builds the ruleset for a task that runs in `slot` and imports helpers from `library`.
    pub fn ruleset(
        &self,
        abi: u8,
        open_network: bool,
        slot: &Path,
        library: &Path,
    ) -> Result<Rules> {
        let abi = ABI::from(i32::from(abi.min(NEWEST_ABI_USED)));
        // Any directory may be listed, so that a glob is never silently empty. Executing needs no
        // right of its own, because it takes the right to read the file.
        let handled = AccessFs::from_all(abi) & !(AccessFs::ReadDir | AccessFs::Execute);
        let mut ruleset = Ruleset::default().handle_access(handled)?;
        if abi >= ABI::V4 && !open_network {
            // The broker binds and connects on the script's behalf. Landlock is a second line of
            // defence, and refuses whatever the script tries itself.
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        let mut ruleset = ruleset.create()?;

        let tmpdir = slot.join(tmpdir::NAME);
        let readable = self.base.readable.iter().map(Path::new);
        let readable = readable.chain(self.also_readable()).chain([slot, library]);
        let writable = self.write.iter().map(|entry| &*entry.path);
        let writable = writable.chain(STANDARD_DEVICES.map(Path::new)).chain([&*tmpdir]);
        let readable = readable.map(|path| (path, Right::Read));
        let writable = writable.map(|path| (path, Right::Write));
        let mut digest = 0u64;
        let mut by_path = HashMap::new();
        // A path that is in both lists ends up as writable, because that list comes last.
        for (path, right) in readable.chain(writable) {
            let file = match pin(path) {
                Ok(file) => file,
                Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => Err(errno)?,
                // The path no longer exists, or the user cannot reach it without the sandbox
                // either.
                Err(_) => continue,
            };
            // The crate leaves out the rights that only a directory can have.
            let rights = match right {
                Right::Read => BitFlags::from(AccessFs::ReadFile),
                Right::Write => handled & !(AccessFs::MakeChar | AccessFs::MakeBlock),
            };
            let inode = fstat(&file).map(|of| (of.st_dev, of.st_ino))?;
            digest = digest.wrapping_add(HASHER.hash_one((inode, rights.bits())));
            by_path.insert(path.into(), (inode, right));
            ruleset = ruleset.add_rule(PathBeneath::new(file, rights))?;
        }
        let paths = Arc::new(PathRules {
            by_path,
            base: self.base.kind,
            hidden: self.base.hidden.clone(),
            also_readable: self.also_readable().map(Into::into).collect(),
            granted_reads: self.granted_reads.iter().map(Into::into).collect(),
        });
        let fd = Option::from(ruleset).context("the kernel has no Landlock")?;
        Ok(Rules { fd, digest, paths })
    }
}

/// Opens a canonical path without following links. The path had none when it was resolved, so a
/// link in it now may have been planted by a task.
fn pin(path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    match openat2(
        AT_FDCWD,
        path,
        OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    ) {
        // On an old kernel, an outer dispatcher's filter makes `openat2` fail like this.
        Err(Errno::ENOSYS) => {
            let file = open(path, flags, Mode::empty())?;
            let real = readlink(&*format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            if real == path { Ok(file) } else { Err(Errno::ELOOP) }
        }
        opened => opened,
    }
}
