//! Telling whether a record's owner is alive, waiting for it, and asking it to stop, with no pid
//! that could be reused.
//!
//! The owner holds a FIFO open for reading. Opening a FIFO to write fails when it has no reader,
//! and a writer is told when the last one goes, however it died.
//!
//! A FIFO does not reach across machines. So on a network file system the owner also locks a file
//! that holds its machine's name, from which other machines can tell that it is alive.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::gethostname;

use super::Settings;
use super::sharing::Sharing;

fn path(state: &Path, key: i64) -> PathBuf {
    state.join("live").join(key.to_string())
}

fn machine_file(state: &Path, key: i64) -> PathBuf {
    path(state, key).with_extension("machine")
}

fn open(path: &Path, to_read: bool) -> io::Result<File> {
    File::options().read(to_read).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)
}

/// The owner's end.
pub struct Presence {
    pub requests: File,
    path: PathBuf,
    _machine_lock: Option<File>,
}

impl Presence {
    pub(super) fn announce(settings: &Settings, key: i64) -> io::Result<Self> {
        let state = &settings.directory;
        let path = path(state, key);
        super::private_directory(&state.join("live"))?;
        // The shares of a batch hold one FIFO.
        match nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(()) | Err(nix::errno::Errno::EEXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut _machine_lock = None;
        if settings.sharing == Sharing::Network {
            fs::write(machine_file(state, key), gethostname()?.as_encoded_bytes())?;
            _machine_lock.insert(File::open(machine_file(state, key))?).lock_shared()?;
        }
        // Open to write as well, so that it never reads as ended.
        Ok(Self { requests: open(&path, true)?, path, _machine_lock })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // If the state was removed and made anew, the path may be another record's.
        if self.requests.metadata().is_ok_and(|own| own.nlink() > 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The writing end, if the owner is alive.
pub fn reach(state: &Path, key: i64) -> Option<File> {
    open(&path(state, key), false).ok()
}

/// The name of the owner's machine, if the owner is alive on another than this.
pub fn other_machine(state: &Path, key: i64) -> Option<String> {
    let file = File::options().read(true).write(true).open(machine_file(state, key)).ok()?;
    let name = io::read_to_string(&file).ok()?;
    (gethostname().ok()? != *name && file.try_lock().is_err()).then_some(name)
}

pub fn is_live(state: &Path, key: i64) -> bool {
    reach(state, key).is_some() || other_machine(state, key).is_some()
}

/// Clears up after an owner that was killed.
pub fn remove(state: &Path, key: i64) {
    let _ = fs::remove_file(path(state, key));
    let _ = fs::remove_file(machine_file(state, key));
}
