//! Reading the values of secrets. It can block for as long as a pipe has no writer.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use subagent_runner::lock;

use crate::core::mask::Mask;
use crate::core::task::{Secret, SecretSource, resolve_path};
use crate::core::text;

const MAX_SECRET_BYTES: usize = 16 << 10;

/// What was read from one pipe, or why that failed.
type PipeContent = Arc<OnceLock<Result<String, String>>>;

/// Reads the secrets of all of a dispatcher's tasks.
#[derive(Default)]
pub struct Secrets {
    /// A pipe gives its content only once, so that is kept, by the pipe's device and inode. A regular
    /// file is read for each task, so that a server notices when a key is replaced.
    pipes: Mutex<HashMap<(u64, u64), PipeContent>>,
    /// The last mask and its values, since the tasks of a batch mostly have the same secrets.
    last_mask: Mutex<(Vec<String>, Mask)>,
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
        let max_kibibytes = MAX_SECRET_BYTES >> 10;
        ensure!(value.len() <= MAX_SECRET_BYTES, "the secret {name} is over {max_kibibytes} KiB");
        Ok(value)
    }

    fn read(&self, path: &Path) -> Result<String> {
        let pipe = match path.metadata() {
            Ok(metadata) if !metadata.is_file() => (metadata.dev(), metadata.ino()),
            _ => return text::read(path),
        };
        let content = Arc::clone(lock(&self.pipes).entry(pipe).or_default());
        let read_once = || match text::read(path) {
            // Whatever was to write it has failed, or something else has read it.
            Ok(content) if content.is_empty() => Err(format!("{} is empty", path.display())),
            read => read.map_err(|why| format!("{why:#}")),
        };
        content.get_or_init(read_once).clone().map_err(|why| anyhow!(why))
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
