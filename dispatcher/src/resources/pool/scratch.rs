//! The directory that holds a dispatcher's slots and the files that scripts import.
//!
//! Checks matter most on a sick machine. So a scratch directory is replaced when a cleaner has
//! removed its files, and is kept in memory while its disk is full.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, io};

use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use subagent_runner::sandbox::{DEFAULT_TEMP_ROOT, SCRATCH_PREFIX, SPARE_TEMP_ROOT};
use subagent_runner::{lock, tmpdir};

use crate::resources::plan::Library;

/// A file system with less room than this counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;
const MIN_FREE_INODES: u64 = 64;

/// It is removed when the last slot in it has gone.
pub struct Scratch {
    path: PathBuf,
    pub library: Arc<Library>,
    /// Whether the usual place had room when it was made.
    had_room: bool,
    _held: File,
}

/// Keeps a dispatcher supplied with a scratch directory that works.
pub struct ScratchKeeper {
    root: PathBuf,
    latest: Mutex<Arc<Scratch>>,
}

impl ScratchKeeper {
    pub fn new() -> Result<Self> {
        let is_writable = |root: &&str| access(*root, AccessFlags::W_OK).is_ok();
        let default = || [DEFAULT_TEMP_ROOT].into_iter().find(is_writable).unwrap_or("/tmp").into();
        let root: PathBuf =
            env::var_os("TMPDIR").filter(|root| !root.is_empty()).unwrap_or_else(default).into();
        let root = root.canonicalize().with_context(|| cannot_make_in(&root))?;
        Ok(Self { latest: Mutex::new(Scratch::create(&root)?.into()), root })
    }

    /// The canonical directory in which scratch directories are usually made.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn latest(&self) -> Arc<Scratch> {
        Arc::clone(&lock(&self.latest))
    }

    /// The latest, or a new one if that is damaged or no longer in the best place. It blocks.
    pub fn checked(&self) -> Result<Arc<Scratch>> {
        let has_room = has_room(&self.root);
        let mut latest = lock(&self.latest);
        let is_intact = latest.library.is_intact();
        if !is_intact || latest.had_room != has_room {
            match Scratch::create(&self.root) {
                Ok(new) => *latest = new.into(),
                Err(_) if is_intact => {}
                Err(why) => return Err(why),
            }
        }
        Ok(Arc::clone(&latest))
    }
}

impl Scratch {
    /// Makes one in `root` or, if that has no room, in the spare place.
    fn create(root: &Path) -> Result<Self> {
        let had_room = has_room(root);
        let in_root = || Self::create_in(root, had_room);
        let in_spare = || Self::create_in(&fs::canonicalize(SPARE_TEMP_ROOT)?, had_room);
        let created = if had_room {
            // A quota shows only when it is hit.
            in_root().or_else(|error| match error.kind() {
                ErrorKind::StorageFull
                | ErrorKind::QuotaExceeded
                | ErrorKind::ReadOnlyFilesystem => in_spare().map_err(|_| error),
                _ => Err(error),
            })
        } else {
            in_spare().or_else(|_| in_root())
        };
        created.with_context(|| cannot_make_in(root))
    }

    /// It also removes those that killed dispatchers have left there.
    fn create_in(root: &Path, had_room: bool) -> io::Result<Self> {
        for entry in fs::read_dir(root).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes()) {
                tmpdir::remove_if_abandoned(&entry.path());
            }
        }
        loop {
            let mut builder = tempfile::Builder::new();
            builder.prefix(SCRATCH_PREFIX).permissions(fs::Permissions::from_mode(0o700));
            let directory = builder.tempdir_in(root)?;
            // Until it is held, another dispatcher that is starting may take it for abandoned.
            match tmpdir::hold(directory.path()) {
                Ok(held) if held.metadata()?.nlink() > 0 => {
                    let library = Arc::new(Library::install(directory.path().join("lib"))?);
                    return Ok(Self { path: directory.keep(), library, had_room, _held: held });
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = tmpdir::remove_tree(&self.path);
    }
}

fn cannot_make_in(root: &Path) -> String {
    format!("cannot make a scratch directory in {}; set TMPDIR", root.display())
}

fn has_room(directory: &Path) -> bool {
    statvfs(directory).is_ok_and(|space| {
        // A file system that has no fixed number of blocks or inodes reports a total of 0.
        (space.blocks() == 0 || space.blocks_available() * space.fragment_size() >= MIN_FREE_BYTES)
            && (space.files() == 0 || space.files_available() >= MIN_FREE_INODES)
    })
}
