//! The directory that holds a dispatcher's slots and the files that scripts import.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};
use subagent_runner::sandbox::{DEFAULT_TEMP_ROOT, SCRATCH_PREFIX};
use subagent_runner::tmpdir;

pub struct Scratch {
    path: PathBuf,
    _held: File,
}

impl Scratch {
    /// Makes a new one, and removes those that killed dispatchers left beside it.
    pub fn create() -> Result<Self> {
        let is_writable = |root: &&str| access(*root, AccessFlags::W_OK).is_ok();
        let default = || [DEFAULT_TEMP_ROOT].into_iter().find(is_writable).unwrap_or("/tmp").into();
        let root: PathBuf =
            env::var_os("TMPDIR").filter(|root| !root.is_empty()).unwrap_or_else(default).into();
        Self::create_in(&root).with_context(|| {
            format!("cannot make a scratch directory in {}; set TMPDIR", root.display())
        })
    }

    fn create_in(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        for entry in fs::read_dir(&root).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes()) {
                tmpdir::remove_if_abandoned(&entry.path());
            }
        }
        loop {
            let mut builder = tempfile::Builder::new();
            builder.prefix(SCRATCH_PREFIX).permissions(fs::Permissions::from_mode(0o700));
            let path = builder.tempdir_in(&root)?.keep();
            // Until it is held, another dispatcher that is starting may take it for abandoned.
            match tmpdir::hold(&path) {
                Ok(held) if held.metadata()?.nlink() > 0 => return Ok(Self { path, _held: held }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn root(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = tmpdir::remove_tree(&self.path);
    }
}
