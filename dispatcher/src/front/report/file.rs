//! `--output FORMAT=FILE`. The file is replaced in one step, so a reader never sees half a report.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::Format;
use crate::core::task::{choice, resolve_path};

/// A format, and the file to write it to.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The format.
    pub format: Format,
    /// The file.
    pub path: PathBuf,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, path)| !path.is_empty());
        let (format, path) = parts.ok_or("expected FORMAT=FILE, such as junit=report.xml")?;
        Ok(Self { format: choice(format)?, path: resolve_path(path.as_ref(), Path::new(".")) })
    }
}

pub struct ReportFile {
    path: PathBuf,
    /// The report so far. This file has no name, so a dispatcher that is killed leaves nothing
    /// behind.
    draft: BufWriter<File>,
    /// The first failure to write the draft.
    written: io::Result<()>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl ReportFile {
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "{}: it is a directory", cannot_write(path));
        let draft = match replaceable(path) {
            Some(file) => tempfile::tempfile_in(file.parent().unwrap_or(&file)),
            None => tempfile::tempfile(),
        };
        let draft = BufWriter::new(draft.with_context(|| cannot_write(path))?);
        Ok(Self { path: path.to_owned(), draft, written: Ok(()) })
    }

    /// Adds to the draft. A failure is reported later, by [`Self::commit`].
    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        if self.written.is_ok() {
            self.written = write(&mut self.draft);
        }
    }

    /// Replaces the file with the draft.
    pub fn commit(self) -> Result<()> {
        let Self { path, draft, written } = self;
        written
            .and_then(|()| put_in_place(draft.into_inner()?, &path))
            .with_context(|| cannot_write(&path))
    }
}

/// The file that a rename should replace, with symbolic links followed. `None` for a device, a FIFO
/// or a name such as `/dev/stdout`, which must be written to instead.
fn replaceable(path: &Path) -> Option<PathBuf> {
    if let Ok(metadata) = path.metadata() {
        let is_in_dev = path.starts_with("/dev/fd") || path.parent() == Some(Path::new("/dev"));
        if is_in_dev || !metadata.is_file() {
            return None;
        }
    }
    Some(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
}

fn put_in_place(mut draft: File, path: &Path) -> io::Result<()> {
    draft.rewind()?;
    let Some(path) = replaceable(path) else {
        io::copy(&mut draft, &mut File::options().append(true).open(path)?)?;
        return Ok(());
    };
    // The temporary name is hidden and has no extension, so a collector of `*.prom` ignores it.
    let mut builder = tempfile::Builder::new();
    let mut new = builder
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    if let Ok(old) = path.metadata() {
        // Keep the group and the owner, on which the file's reader may depend. Only root is sure to
        // be allowed both, so the group is set first and a failure is ignored.
        let _ = fchown(new.as_file(), None, Some(old.gid()))
            .and_then(|()| fchown(new.as_file(), Some(old.uid()), None));
        new.as_file().set_permissions(old.permissions())?;
    }
    io::copy(&mut draft, new.as_file_mut())?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
