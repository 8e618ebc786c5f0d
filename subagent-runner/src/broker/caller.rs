//! A trapped call, and the memory and descriptors of the thread that made it.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{Mode, stat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Answer, Reply, Session, errno, proc_files};
use crate::procfs::{self, proc_value};
use crate::sandbox::Brokering;
use crate::sys::notify::Listener;
use crate::watch::resolve::{LastLink, Resolved, Viewpoint};

#[derive(Clone)]
pub struct Caller {
    listener: Arc<Listener>,
    call: libc::seccomp_notif,
    pub session: Arc<Session>,
}

/// A path among a call's arguments.
#[derive(Clone, Copy)]
pub struct PathArgument {
    /// The descriptor at which a relative path starts, or `AT_FDCWD`.
    pub directory: RawFd,
    pub index: usize,
}

/// A trapped call that another thread will let go on.
pub struct HeldCall {
    listener: Arc<Listener>,
    id: u64,
}

impl HeldCall {
    pub fn resume(self) {
        // A caller that has been interrupted or killed needs no reply.
        let _ = self.listener.resume(self.id);
    }
}

/// A file held by descriptor, so that what was checked is what gets used.
pub struct Pinned(fs::File);

impl From<OwnedFd> for Pinned {
    fn from(file: OwnedFd) -> Self {
        Self(file.into())
    }
}

impl Pinned {
    /// Opens the file at a canonical path. It fails if a link has been put in the path since it was
    /// resolved.
    pub fn at(path: &Path) -> nix::Result<Self> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        fcntl::openat2(AT_FDCWD, path, how).map(Self::from)
    }

    pub fn metadata(&self) -> nix::Result<Metadata> {
        self.0.metadata().map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))
    }

    /// A path that leads to this very file, whatever has been renamed since.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Where the file is, by the kernel's account.
    pub fn location(&self) -> nix::Result<PathBuf> {
        fcntl::readlink(&self.handle()).map(PathBuf::from)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Caller {
    pub fn new(listener: Arc<Listener>, call: libc::seccomp_notif, session: Arc<Session>) -> Self {
        Self { listener, call, session }
    }

    pub fn data(&self) -> &libc::seccomp_data {
        &self.call.data
    }

    pub fn thread(&self) -> Pid {
        Pid::from_raw(self.call.pid as i32)
    }

    /// The thread that an argument names, where 0 is the caller.
    pub fn target_or_self(&self, target: i32) -> Pid {
        if target == 0 { self.thread() } else { Pid::from_raw(target) }
    }

    pub fn word(&self, index: usize) -> u64 {
        self.call.data.args[index]
    }

    pub fn int(&self, index: usize) -> i32 {
        self.word(index) as i32
    }

    /// Sends the answer. If that fails, the caller was either killed, and needs no answer, or
    /// interrupted, and will make the call again.
    pub fn reply(&self, answer: Answer) {
        match answer {
            Ok(Reply::Return(value)) => {
                if self.listener.finish(self.call.id, Ok(value)).is_err() {
                    self.session.keep_undelivered(&self.call, Reply::Return(value));
                }
            }
            Ok(Reply::Resume) => {
                if self.listener.resume(self.call.id).is_ok() {
                    self.session.tracer.on_call_under_way(self.thread());
                }
            }
            Ok(Reply::Answered) => {}
            Err(errno) => drop(self.listener.finish(self.call.id, Err(errno))),
        }
    }

    /// Leaves the call waiting. The answer to give is then [`Reply::Answered`].
    pub fn hold(&self) -> HeldCall {
        HeldCall { listener: Arc::clone(&self.listener), id: self.call.id }
    }

    /// Lets a call go on whose arguments could not be read. A bad pointer fails by itself, but
    /// EPERM means that the process has made itself undumpable, and cannot be watched.
    pub fn resume_unseen(&self, errno: Errno) -> Answer {
        if errno == Errno::EPERM {
            self.session.note_unseen_call();
        }
        Ok(Reply::Resume)
    }

    /// Ends the call with a new descriptor for `file` as its result.
    pub fn return_descriptor(&self, file: BorrowedFd<'_>, close_on_exec: bool) -> Answer {
        self.listener.finish_with(self.call.id, file, close_on_exec).map(|()| Reply::Answered)
    }

    /// Makes the caller's descriptor `fd` refer to `file`.
    pub fn replace_descriptor(&self, fd: RawFd, file: BorrowedFd<'_>) -> nix::Result<()> {
        self.listener.replace(self.call.id, fd, file)
    }

    /// Fills as much of `into` as is mapped at `address`.
    fn read_some(&self, address: u64, into: &mut [u8]) -> nix::Result<usize> {
        let from = [RemoteIoVec { base: address as usize, len: into.len() }];
        process_vm_readv(self.thread(), &mut [IoSliceMut::new(into)], &from)
    }

    fn read_exactly(&self, address: u64, into: &mut [u8]) -> nix::Result<()> {
        if self.read_some(address, into)? == into.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub fn value<const BYTES: usize>(&self, address: u64) -> nix::Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.read_exactly(address, &mut bytes).map(|()| bytes)
    }

    pub fn bytes_at(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_exactly(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes at the pointer in argument `index`.
    pub fn bytes(&self, index: usize, length: usize) -> nix::Result<Vec<u8>> {
        self.bytes_at(self.word(index), length)
    }

    /// The string at the pointer in argument `index`.
    pub fn path(&self, index: usize) -> nix::Result<PathBuf> {
        // Most paths are short, and each page that is read costs time.
        for capacity in [256, libc::PATH_MAX as usize] {
            let mut bytes = vec![0; capacity];
            let read = self.read_some(self.word(index), &mut bytes)?;
            if let Some(end) = bytes[..read].iter().position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes).into());
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// Writes to the pointer in argument `index`.
    pub fn write(&self, index: usize, bytes: &[u8]) -> nix::Result<()> {
        self.listener.check_waiting(self.call.id)?;
        let to = [RemoteIoVec { base: self.word(index) as usize, len: bytes.len() }];
        let written = process_vm_writev(self.thread(), &[IoSlice::new(bytes)], &to)?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub fn viewpoint(&self) -> Viewpoint<'_> {
        Viewpoint { thread: self.thread(), task: Some(&self.session.tree) }
    }

    /// Where `path` leads for the caller. The file can change at once, so this serves only to
    /// report. To act on a file, pin it.
    pub fn resolve(&self, directory: RawFd, path: &Path, last_link: LastLink) -> Resolved {
        let resolved = self.viewpoint().resolve(directory, path, last_link);
        if matches!(resolved, Resolved::Unknown) {
            self.session.note_unseen_call();
        }
        resolved
    }

    /// As [`Self::resolve`], for a path among the arguments.
    pub fn locate(&self, argument: PathArgument, last_link: LastLink) -> Resolved {
        match self.path(argument.index) {
            Ok(path) => self.resolve(argument.directory, &path, last_link),
            Err(errno) => {
                let _ = self.resume_unseen(errno);
                Resolved::Nowhere
            }
        }
    }

    /// The link in `/proc` for one of the caller's descriptors, or for its working directory.
    pub fn link_to(&self, fd: RawFd) -> PathBuf {
        procfs::descriptor_link(self.thread(), fd)
    }

    pub fn pin_descriptor(&self, fd: RawFd) -> nix::Result<Pinned> {
        let file = fcntl::open(&self.link_to(fd), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::ENOENT { Errno::EBADF } else { errno })?;
        self.listener.check_waiting(self.call.id)?;
        Ok(file.into())
    }

    /// Looks up `path` as the caller would from its descriptor `directory`.
    pub fn pin(&self, directory: RawFd, path: &Path, follow: bool) -> nix::Result<Pinned> {
        // If the broker opened one of these paths, it would get its own descriptors and not the
        // caller's. libc's `lchmod` uses such paths.
        let by_number = format!("/proc/{}/fd", self.thread());
        let own = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd", &by_number];
        let mut through_own = own.iter().flat_map(|prefix| path.strip_prefix(prefix));
        if let Some(mut rest) = through_own.next().map(Path::iter)
            && let Some(fd) = rest.next().and_then(|name| name.to_str()?.parse().ok())
        {
            return match rest.as_path() {
                rest if rest.as_os_str().is_empty() => self.pin_descriptor(fd),
                rest => self.pin(fd, rest, follow),
            };
        }
        // Such a link may also be another process's, as `/proc/$$/fd/3` is for a shell's child.
        if procfs::split_proc_path(path).is_some() {
            let last_link = if follow { LastLink::Follow } else { LastLink::Keep };
            match self.resolve(directory, path, last_link) {
                Resolved::File(file, _) => return Pinned::at(&file),
                Resolved::BehindOtherProcess(file) => proc_files::note_following(self, &file),
                _ => {}
            }
        }
        let last_link = if follow { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        // A link in `/proc` could lead into another mount namespace, where paths mean other files.
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC | last_link)
            .resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let file = if path.is_absolute() {
            fcntl::openat2(AT_FDCWD, path, how)
        } else {
            fcntl::openat2(self.pin_descriptor(directory)?.fd(), path, how)
        };
        file.map(Pinned::from)
    }

    /// Borrows the caller's socket `fd`. The result is the same socket, with the same options and
    /// epoll registrations. It is `None` if this machine forbids borrowing, unless the broker made
    /// the socket itself.
    pub fn socket(&self, fd: RawFd) -> nix::Result<Option<OwnedFd>> {
        if self.session.filter.brokering != Brokering::Full {
            let inode = stat(&self.link_to(fd)).map_err(|_| Errno::EBADF)?.st_ino;
            return Ok(self.session.muted_socket(inode));
        }
        let open = |id| {
            let id = rustix::process::Pid::from_raw(id).ok_or(Errno::ESRCH)?;
            pidfd_open(id, PidfdFlags::empty()).map_err(errno)
        };
        // Only the first thread of a process has a plain pidfd.
        let process = open(self.thread().as_raw()).or_else(|_| {
            let first = proc_value(&format!("/proc/{}/status", self.thread()), "Tgid:");
            open(first.ok_or(Errno::ESRCH)? as i32)
        })?;
        self.listener.check_waiting(self.call.id)?;
        pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).map(Some).map_err(errno)
    }
}
