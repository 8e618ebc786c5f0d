//! `open`, `openat`, `openat2` and `creat`.

use std::fs::Metadata;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use libc::{O_ACCMODE, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TMPFILE, O_TRUNC};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;
use nix::unistd::AccessFlags;

use super::caller::{Caller, PathArgument, Pinned};
use super::{Answer, Reply, entries, privileges, proc_files, terminals};
use crate::sandbox::{Refusal, Remedy, Right};
use crate::watch::resolve::{LastLink, Resolved};
use crate::watch::system_files::Use;
use crate::watch::{files, harmless, wider_remedy};
use crate::{lock, procfs};

/// `openat2`, whose flags are the first field of a struct.
pub fn open_with_struct(caller: &Caller, argument: PathArgument) -> Answer {
    match caller.value(caller.word(2)) {
        Ok(flags) => open(caller, argument, u64::from_ne_bytes(flags) as i32),
        Err(errno) => caller.resume_unseen(errno),
    }
}

pub fn open(caller: &Caller, argument: PathArgument, flags: i32) -> Answer {
    let is_nameless = flags & O_TMPFILE == O_TMPFILE;
    if flags & O_PATH != 0 {
        let last_link = if flags & O_NOFOLLOW == 0 { LastLink::Follow } else { LastLink::Keep };
        return proc_files::enter(caller, argument, last_link);
    }
    let path = match caller.path(argument.index) {
        Ok(path) => path,
        Err(errno) => return caller.resume_unseen(errno),
    };
    let only_reads = flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_NOFOLLOW | O_DIRECTORY) == 0;
    if only_reads && caller.session.knows_system_file(&path, Use::Read) {
        return Ok(Reply::Resume);
    }
    let must_be_new = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    let last_link =
        if must_be_new || flags & O_NOFOLLOW != 0 { LastLink::Keep } else { LastLink::Follow };
    match caller.resolve(argument.directory, &path, last_link) {
        Resolved::File(directory, metadata) if is_nameless && metadata.is_dir() => {
            let rules = &caller.session.rules;
            let is_refused = !rules.allows(&directory, Right::Write)
                && files::user_can(&directory, AccessFlags::W_OK | AccessFlags::X_OK);
            if is_refused {
                caller.session.refuse(files::refusal_of(rules, &directory, Right::Write));
            }
        }
        // The kernel fails this call for everybody.
        Resolved::File(_, metadata) if flags & O_DIRECTORY != 0 && !metadata.is_dir() => {}
        Resolved::File(file, metadata) if !must_be_new => {
            return Opening { caller, path: &path, file: &file, metadata, flags }.answer();
        }
        Resolved::Missing(entry) if flags & O_CREAT != 0 => {
            let is_harmless = harmless::is_shell_start_up(caller.thread(), &path, Right::Write);
            if !is_harmless {
                entries::note_creation(caller, &entry);
            }
        }
        Resolved::Missing(_) | Resolved::Nowhere if only_reads => {
            caller.session.note_system_file(&path, None, Use::Read);
        }
        Resolved::BehindOtherProcess(file) => proc_files::note_following(caller, &file),
        _ => {}
    }
    Ok(Reply::Resume)
}

/// The opening of a file that exists.
pub struct Opening<'a> {
    pub caller: &'a Caller,
    /// The path as the script wrote it.
    pub path: &'a Path,
    /// The canonical path.
    pub file: &'a Path,
    pub metadata: Metadata,
    pub flags: i32,
}

impl Opening<'_> {
    pub fn wanted(&self) -> AccessFlags {
        let truncates =
            if self.flags & O_TRUNC != 0 { AccessFlags::W_OK } else { AccessFlags::empty() };
        match self.flags & O_ACCMODE {
            libc::O_RDONLY => AccessFlags::R_OK | truncates,
            libc::O_WRONLY => AccessFlags::W_OK,
            _ => AccessFlags::R_OK | AccessFlags::W_OK,
        }
    }

    pub fn right(&self) -> Right {
        if self.wanted().contains(AccessFlags::W_OK) { Right::Write } else { Right::Read }
    }

    fn answer(&self) -> Answer {
        let Self { caller, file, metadata, .. } = self;
        let session = &caller.session;
        let special = terminals::open(self)
            .or_else(|| privileges::open(self))
            .or_else(|| proc_files::open(self));
        if let Some(answer) = special {
            return answer;
        }
        match files::refusal_to_open(&session.rules, file, metadata, self.wanted()) {
            None => {
                self.note_use();
                if self.flags & O_NOFOLLOW == 0 {
                    session.note_system_file(self.path, Some(file), Use::Read);
                }
                Ok(Reply::Resume)
            }
            // Landlock cannot tell a named pipe from a file, so this refusal is the broker's own.
            Some(refusal) if metadata.file_type().is_fifo() => Err(session.refuse(refusal)),
            Some(_) if metadata.is_file() && self.is_granted_without_a_rule() => {
                self.note_use();
                self.hand_over(&Pinned::regular_file(file)?)
            }
            Some(refusal) => self.report(refusal),
        }
    }

    fn is_granted_without_a_rule(&self) -> bool {
        self.caller.session.rules.grants(self.file, self.right())
            && self.caller.has_no_inner_sandbox()
    }

    fn note_use(&self) {
        let session = &self.caller.session;
        if self.metadata.is_dir() && !session.rules.grants(self.file, Right::Read) {
            lock(&session.listings).add(self.file.to_owned());
        }
        if !self.metadata.is_file() {
            return;
        }
        if self.wanted().contains(AccessFlags::R_OK) && self.flags & O_TRUNC == 0 {
            session.note_read(self.file);
        }
        if self.right() == Right::Write {
            session.note_touched(self.file);
            if self.flags & (libc::O_APPEND | O_TRUNC) == libc::O_APPEND {
                session.note_for_max_file(|files| files.add_appended(self.metadata.len()));
            }
        }
    }

    fn report(&self, mut refusal: Refusal) -> Answer {
        let session = &self.caller.session;
        let is_harmless = harmless::is_bytecode_cache(self.file)
            || harmless::is_shell_start_up(self.caller.thread(), self.path, self.right());
        if is_harmless {
            return Ok(Reply::Resume);
        }
        if refusal.remedy == Remedy::Read(self.file.into())
            && lock(&session.listings).take(self.file)
            && let Some(remedy) = wider_remedy::remedy_with_siblings(&session.rules, self.file)
        {
            refusal.remedy = remedy;
        }
        session.refuse(refusal);
        Ok(Reply::Resume)
    }

    /// Opens the file with the caller's flags, and ends the call with that descriptor. No Landlock
    /// rule is checked, so the file must be one that the task is meant to have.
    pub fn hand_over(&self, file: &Pinned) -> Answer {
        let flags = OFlag::from_bits_truncate(self.flags & !(O_CREAT | O_NOFOLLOW));
        let opened =
            fcntl::open(&file.handle(), flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY, Mode::empty())?;
        self.caller.return_descriptor(opened.as_fd(), self.flags & libc::O_CLOEXEC != 0)
    }
}

impl Pinned {
    /// The regular file at a canonical path. Anything else there was put there since the check.
    pub fn regular_file(path: &Path) -> nix::Result<Self> {
        let file = Self::at(path)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(Errno::EACCES) }
    }
}

impl Caller {
    /// Whether the caller is directly in this broker's sandbox. A dispatcher inside a task gives
    /// its own tasks narrower rules, which this broker does not know, so it must not open files for
    /// them. They can be recognised by their additional seccomp filter.
    pub fn has_no_inner_sandbox(&self) -> bool {
        let filters = |status: &str| procfs::proc_value(status, "Seccomp_filters:");
        let with_ours = filters("/proc/thread-self/status").map(|count| count + 1);
        with_ours.is_some() && filters(&format!("/proc/{}/status", self.thread())) == with_ours
    }
}
