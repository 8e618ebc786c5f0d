//! The paths that one task may read and write, and the Landlock ruleset that says so.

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
use crate::tmpdir;

const STANDARD_DEVICES: [&str; 5] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Later ABIs add controls on UDP and Unix sockets, which the filter has on every kernel.
const NEWEST_ABI_USED: u8 = 6;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A path, and the inode that it named when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Anchor {
    path: PathBuf,
    inode: (u64, u64),
}

impl Anchor {
    pub fn at(path: PathBuf) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self { path, inode: (metadata.dev(), metadata.ino()) })
    }
}

/// Landlock rules, ready to be entered.
pub struct Rules {
    /// The ruleset.
    pub fd: OwnedFd,
    /// Equal for rulesets with the same rights on the same inodes, which a domain keeps from reuse.
    pub digest: u64,
}

/// What a task may read and write. Tasks with equal `Access` can share a ruleset.
#[derive(Clone, Debug)]
pub struct Access {
    pub(super) base: Arc<Base>,
    pub(super) read: Vec<Anchor>,
    pub(super) write: Vec<Anchor>,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.base, &other.base) && self.read == other.read && self.write == other.write
    }
}

impl Access {
    /// The paths that are readable beyond the base.
    pub fn also_readable(&self) -> impl Iterator<Item = &Path> {
        self.read.iter().map(|anchor| &*anchor.path)
    }

    /// Whether the task may read the file at a canonical path outside its slot.
    pub fn can_read(&self, path: &Path) -> bool {
        self.base.covers(path)
            || self.also_readable().any(|root| path.starts_with(root))
            || self.can_write(path)
    }

    /// Whether the task may write at a canonical path outside its slot.
    pub fn can_write(&self, path: &Path) -> bool {
        self.write.iter().any(|root| path.starts_with(&root.path))
            || STANDARD_DEVICES.iter().any(|device| path == Path::new(device))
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
        // Names are never hidden, so that a glob is never silently empty. Executing a file takes
        // the right to read it.
        let handled = AccessFs::from_all(abi) & !(AccessFs::ReadDir | AccessFs::Execute);
        let mut ruleset = Ruleset::default().handle_access(handled)?;
        if abi >= ABI::V4 && !open_network {
            // The broker binds and connects for the script. This stands behind it.
            ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
        }
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        let mut ruleset = ruleset.create()?;

        let tmpdir = slot.join(tmpdir::NAME);
        let readable = self.base.readable.iter().map(Path::new);
        let readable = readable.chain(self.also_readable()).chain([slot, library]);
        let writable = self.write.iter().map(|anchor| &*anchor.path);
        let writable = writable.chain(STANDARD_DEVICES.map(Path::new)).chain([&*tmpdir]);
        let read = BitFlags::from(AccessFs::ReadFile);
        let write = handled & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let mut digest = 0u64;
        for (path, rights) in readable.map(|p| (p, read)).chain(writable.map(|p| (p, write))) {
            match pin(path) {
                // The crate leaves out the rights that only a directory can have.
                Ok(fd) => {
                    let rule = fstat(&fd).map(|of| (of.st_dev, of.st_ino, rights.bits()))?;
                    digest = digest.wrapping_add(HASHER.hash_one(rule));
                    ruleset = ruleset.add_rule(PathBeneath::new(fd, rights))?;
                }
                Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => Err(errno)?,
                // It has gone, or the caller cannot reach it either.
                Err(_) => {}
            }
        }
        Ok(Rules { fd: Option::from(ruleset).context("the kernel has no Landlock")?, digest })
    }
}

/// Opens a canonical path. A link in it was put there since, by a task perhaps, and is refused.
fn pin(path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    match openat2(
        AT_FDCWD,
        path,
        OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    ) {
        // Inside another dispatcher's task, on an old kernel.
        Err(Errno::ENOSYS) => {
            let file = open(path, flags, Mode::empty())?;
            let real = readlink(&*format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            if real == path { Ok(file) } else { Err(Errno::ELOOP) }
        }
        opened => opened,
    }
}
