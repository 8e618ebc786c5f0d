//! Telling whether a record's owner is alive, waiting for it, and asking it to stop, with no pid
//! that could be reused.
//!
//! The owner holds a FIFO open for reading. Opening a FIFO to write fails when it has no reader,
//! and a writer is told when the last one goes, however it died.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

fn path(state: &Path, key: i64) -> PathBuf {
    state.join("live").join(key.to_string())
}

fn open(path: &Path, to_read: bool) -> io::Result<File> {
    File::options().read(to_read).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// The owner's end.
pub struct Presence {
    pub requests: File,
    path: PathBuf,
}

impl Presence {
    pub fn announce(state: &Path, key: i64) -> io::Result<Self> {
        let path = path(state, key);
        super::private_directory(&state.join("live"))?;
        // The shares of a batch hold one FIFO.
        match nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(()) | Err(nix::errno::Errno::EEXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        // Open to write as well, so that it never reads as ended.
        Ok(Self { requests: open(&path, true)?, path })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The writing end, if the owner is alive.
pub fn reach(state: &Path, key: i64) -> Option<File> {
    open(&path(state, key), false).ok()
}

pub fn is_live(state: &Path, key: i64) -> bool {
    reach(state, key).is_some()
}

/// Clears up after an owner that was killed.
pub fn remove(state: &Path, key: i64) {
    let _ = fs::remove_file(path(state, key));
}
