//! Named locks, which the kernel releases however their holder dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Held until it is dropped.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Takes the lock called `name` in a state directory, or fails at once.
    pub fn take(state: &Path, name: &str) -> Result<Self> {
        Self::take_for("lock", state, name)
    }

    pub(crate) fn take_for(purpose: &str, state: &Path, name: &str) -> Result<Self> {
        ensure!((1..=80).contains(&name.len()), "the name of a {purpose} has 1 to 80 bytes");
        let directory = state.join("locks");
        let path =
            directory.join(format!("{purpose}-{}", name.replace('%', "%25").replace('/', "%2F")));
        // The file is never removed: a second holder could then lock a new one.
        let file = super::private_directory(&directory)
            .and_then(|()| File::options().append(true).create(true).mode(0o600).open(&path))
            // On a disk that has turned read-only, checks matter more than ever.
            .or_else(|error| File::open(&path).map_err(|_| error))
            .with_context(|| {
                format!("cannot use {} (DISPATCHER_STATE_DIR moves it)", path.display())
            })?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => bail!("the {purpose} `{name}` is held by another run"),
            Err(TryLockError::Error(error)) => {
                Err(error).context(format!("cannot lock {}", path.display()))
            }
        }
    }
}
