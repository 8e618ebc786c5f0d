//! Pseudo-terminals, as `script`, `expect` and Python's `pty` make them.
//!
//! A rule for `/dev/pts` would open every terminal of the user's. So the broker makes each
//! pseudo-terminal itself, and opens the other end of those only.

use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r};
use nix::unistd::{Pid, getsid};

use super::Answer;
use super::caller::Pinned;
use super::open::Opening;
use crate::sandbox::{Act, Refusal, Remedy};
use crate::{lock, procfs};

/// The machine has a few thousand for all its users.
const MAX_TERMINALS: usize = 64;
/// The device that makes a new pseudo-terminal each time that it is opened; see pts(4).
const MULTIPLEXER: u64 = libc::makedev(5, 2);

/// `/dev/tty`, which is the controlling terminal of whoever opens it.
const CONTROLLING_TERMINAL: u64 = libc::makedev(5, 0);

/// The terminal ends of the pseudo-terminals that one task has made, by path.
#[derive(Default)]
pub struct Terminals {
    ends: Mutex<Vec<(PathBuf, Pinned)>>,
    /// The last session whose leader opened one in a way that should have made it the session's
    /// controlling terminal. An open by the broker cannot do that.
    session_without_terminal: Mutex<Option<Pid>>,
}

impl Terminals {
    /// Whether `path` is one of them. A number is given out again once its terminal has closed.
    pub fn contains(&self, path: &Path) -> bool {
        self.with(path, |_| ()).is_some()
    }

    fn with<T>(&self, path: &Path, work: impl FnOnce(&Pinned) -> T) -> Option<T> {
        let terminals = lock(&self.ends);
        let found = terminals.iter().find(|(known, terminal)| known == path && is_open(terminal));
        found.map(|(_, terminal)| work(terminal))
    }
}

/// The kernel removes a terminal's name when the other end is closed.
fn is_open(terminal: &Pinned) -> bool {
    terminal.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

/// `None` if the file is no pseudo-terminal of the task's.
pub fn open(opening: &Opening<'_>) -> Option<Answer> {
    if !opening.metadata.file_type().is_char_device() {
        return None;
    }
    match opening.metadata.rdev() {
        MULTIPLEXER => Some(create(opening)),
        CONTROLLING_TERMINAL => {
            note_if_terminal_is_missed(opening);
            None
        }
        _ => open_terminal_end(opening),
    }
}

fn open_terminal_end(opening: &Opening<'_>) -> Option<Answer> {
    let thread = opening.caller.thread();
    let terminals = &opening.caller.session.terminals;
    if !terminals.contains(opening.file) || !opening.caller.has_no_inner_sandbox() {
        return None;
    }
    if opening.flags & libc::O_NOCTTY == 0 && getsid(Some(thread)) == Ok(thread) {
        *lock(&terminals.session_without_terminal) = Some(thread);
    }
    terminals.with(opening.file, |terminal| opening.hand_over(terminal))
}

/// Records a refusal if the task opens `/dev/tty` and has no controlling terminal only because the
/// broker opened the terminal for it. Most programs also use TIOCSCTTY, and are not affected.
fn note_if_terminal_is_missed(opening: &Opening<'_>) {
    const TERMINAL_FIELD: usize = 7;
    let thread = opening.caller.thread();
    let session = &opening.caller.session;
    let Some(missed) = *lock(&session.terminals.session_without_terminal) else { return };
    let stat = procfs::read_proc(&format!("/proc/{thread}/stat")).unwrap_or_default();
    if getsid(Some(thread)) == Ok(missed) && procfs::stat_field(&stat, TERMINAL_FIELD) == Some(0) {
        session.refuse(Refusal::new(Act::Use, "a controlling terminal", Remedy::NoSandbox));
    }
}

fn create(opening: &Opening<'_>) -> Answer {
    let mut terminals = lock(&opening.caller.session.terminals.ends);
    terminals.retain(|(_, terminal)| is_open(terminal));
    if terminals.len() >= MAX_TERMINALS {
        return Err(Errno::ENOSPC);
    }
    let kept = OFlag::from_bits_truncate(opening.flags) & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK);
    let master = posix_openpt(kept | OFlag::O_CLOEXEC | OFlag::O_NOCTTY)?;
    let path = PathBuf::from(ptsname_r(&master)?);
    let terminal = Pinned::at(&path)?;
    terminals.push((path, terminal));
    opening.caller.return_descriptor(master.as_fd(), opening.flags & libc::O_CLOEXEC != 0)
}
