//! Reading the values of secrets. It can block for as long as a pipe has no writer.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::OFlag;
use subagent_runner::lock;

use crate::core::mask::Mask;
use crate::core::task::{Secret, SecretSource, resolve_path};
use crate::core::text;

const MAX_SECRET_BYTES: usize = 16 << 10;

/// A pipe or a terminal, which gives its content only once.
struct Pipe {
    /// While this is open, no other file can get the pipe's inode number.
    _pinned: File,
    /// What was read, or why that failed.
    content: OnceLock<Result<String, String>>,
}

/// Reads the secrets of all of a dispatcher's tasks.
#[derive(Default)]
pub struct Secrets {
    /// The pipes that have been read, by device and inode. A regular file is read for each task, so
    /// that a server notices when a key is replaced.
    pipes: Mutex<HashMap<(u64, u64), Arc<Pipe>>>,
    /// What was read from this process's own descriptors before it closed them, by path.
    read_ahead: Mutex<HashMap<PathBuf, String>>,
    /// The last mask and its values, since the tasks of a batch mostly have the same secrets.
    last_mask: Mutex<(Vec<String>, Mask)>,
}

/// It shows nothing of the secrets.
impl fmt::Debug for Secrets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl Secrets {
    /// The value of a secret. A relative path begins at `cwd`.
    pub fn value(&self, secret: &Secret, cwd: &Path) -> Result<String> {
        let name = &secret.name;
        let value = match &secret.source {
            SecretSource::Value(value) => value.clone(),
            SecretSource::Environment => {
                std::env::var(name).ok().with_context(|| format!("the secret {name} is not set"))?
            }
            SecretSource::File(file) => {
                let content = self.read(&resolve_path(file, cwd));
                let content = content.with_context(|| format!("the secret {name}"))?;
                content.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        // It is what a failed export leaves, and a check would then report a refused login.
        ensure!(!value.trim().is_empty(), "the secret {name} is empty");
        let max_kibibytes = MAX_SECRET_BYTES >> 10;
        ensure!(value.len() <= MAX_SECRET_BYTES, "the secret {name} is over {max_kibibytes} KiB");
        Ok(value)
    }

    /// Reads `path` now if it names one of this process's descriptors, as `/dev/stdin` does.
    pub fn read_ahead(&self, path: PathBuf) -> Result<()> {
        if ["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own)) {
            let content = self.read(&path)?;
            lock(&self.read_ahead).insert(path, content);
        }
        Ok(())
    }

    fn read(&self, path: &Path) -> Result<String> {
        if let Some(content) = lock(&self.read_ahead).get(path) {
            return Ok(content.clone());
        }
        let Some(pipe) = self.pipe_at(path) else { return text::read(path) };
        let read_once = || text::read(path).map_err(|why| format!("{why:#}"));
        pipe.content.get_or_init(read_once).clone().map_err(|why| anyhow!(why))
    }

    /// `None` for a file that can be read again, and for one that is missing.
    fn pipe_at(&self, path: &Path) -> Option<Arc<Pipe>> {
        let pinned =
            File::options().read(true).custom_flags(OFlag::O_PATH.bits()).open(path).ok()?;
        let metadata = pinned.metadata().ok()?;
        if metadata.is_file() {
            return None;
        }
        let new = || Arc::new(Pipe { _pinned: pinned, content: OnceLock::new() });
        Some(Arc::clone(
            lock(&self.pipes).entry((metadata.dev(), metadata.ino())).or_insert_with(new),
        ))
    }

    /// The mask that hides these values.
    pub fn mask(&self, values: &[String]) -> Result<Mask> {
        if values.is_empty() {
            return Ok(Mask::default());
        }
        let mut last = lock(&self.last_mask);
        if last.0 != values {
            *last = (values.to_vec(), Mask::new(values.iter().map(String::as_str))?);
        }
        Ok(last.1.clone())
    }
}
