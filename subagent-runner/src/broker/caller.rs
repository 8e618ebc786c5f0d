//! A trapped call, and the memory and descriptors of the thread that made it.

use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{self, AT_FDCWD, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::{Mode, stat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use syscalls::Sysno;

use super::{Answer, Reply, Session, errno};
use crate::sandbox::Brokering;
use crate::sys::notify::Listener;
use crate::tree::proc_value;

#[derive(Clone)]
pub struct Caller {
    listener: Arc<Listener>,
    call: libc::seccomp_notif,
    pub session: Arc<Session>,
    pub brokering: Brokering,
}

/// A file held by descriptor, so that what was checked is what gets used.
pub struct Pinned(OwnedFd);

impl Pinned {
    /// A path that leads to this very file, whatever has been renamed since.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Where the file is, by the kernel's account.
    pub fn location(&self) -> nix::Result<PathBuf> {
        fcntl::readlink(&self.handle()).map(PathBuf::from)
    }

    pub fn fd(&self) -> &OwnedFd {
        &self.0
    }
}

impl Caller {
    pub fn new(
        listener: Arc<Listener>,
        call: libc::seccomp_notif,
        session: Arc<Session>,
        brokering: Brokering,
    ) -> Self {
        Self { listener, call, session, brokering }
    }

    pub fn syscall(&self) -> nix::Result<Sysno> {
        Sysno::new(self.call.data.nr as usize).ok_or(Errno::ENOSYS)
    }

    pub fn thread(&self) -> Pid {
        Pid::from_raw(self.call.pid as i32)
    }

    pub fn word(&self, index: usize) -> u64 {
        self.call.data.args[index]
    }

    pub fn int(&self, index: usize) -> i32 {
        self.word(index) as i32
    }

    /// A caller that has been interrupted or killed needs no reply, so failure is no matter.
    pub fn reply(&self, answer: Answer) {
        let _ = match answer {
            Ok(Reply::Return(value)) => self.listener.finish(self.call.id, Ok(value)),
            Ok(Reply::Resume) => self.listener.resume(self.call.id),
            Ok(Reply::Answered) => Ok(()),
            Err(errno) => self.listener.finish(self.call.id, Err(errno)),
        };
    }

    /// Ends the call with a new descriptor for `file` as its result.
    pub fn return_descriptor(&self, file: BorrowedFd<'_>, close_on_exec: bool) -> Answer {
        self.listener.finish_with(self.call.id, file, close_on_exec).map(|()| Reply::Answered)
    }

    /// Makes the caller's descriptor `fd` refer to `file`.
    pub fn replace_descriptor(&self, fd: RawFd, file: BorrowedFd<'_>) -> nix::Result<()> {
        self.listener.replace(self.call.id, fd, file)
    }

    /// Fills as much of `into` as is mapped at the pointer in argument `index`.
    fn read_some(&self, index: usize, into: &mut [u8]) -> nix::Result<usize> {
        let from = [RemoteIoVec { base: self.word(index) as usize, len: into.len() }];
        process_vm_readv(self.thread(), &mut [IoSliceMut::new(into)], &from)
    }

    pub fn bytes(&self, index: usize, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if self.read_some(index, &mut bytes)? == length { Ok(bytes) } else { Err(Errno::EFAULT) }
    }

    pub fn path(&self, index: usize) -> nix::Result<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let read = self.read_some(index, &mut bytes)?;
        let end = bytes[..read].iter().position(|&byte| byte == 0).ok_or(Errno::ENAMETOOLONG)?;
        Ok(OsString::from_vec(bytes[..end].to_vec()).into())
    }

    pub fn write(&self, index: usize, bytes: &[u8]) -> nix::Result<usize> {
        self.listener.check_waiting(self.call.id)?;
        let to = [RemoteIoVec { base: self.word(index) as usize, len: bytes.len() }];
        process_vm_writev(self.thread(), &[IoSlice::new(bytes)], &to)
    }

    /// The link in `/proc` for one of the caller's descriptors, or for its working directory.
    pub fn link_to(&self, fd: RawFd) -> PathBuf {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread()).into(),
            _ => format!("/proc/{}/fd/{fd}", self.thread()).into(),
        }
    }

    pub fn pin_descriptor(&self, fd: RawFd) -> nix::Result<Pinned> {
        let file = fcntl::open(&self.link_to(fd), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::ENOENT { Errno::EBADF } else { errno })?;
        self.listener.check_waiting(self.call.id)?;
        Ok(Pinned(file))
    }

    /// Looks up `path` as the caller would from its descriptor `directory`.
    pub fn pin(&self, directory: RawFd, path: &Path, follow: bool) -> nix::Result<Pinned> {
        // Left alone, these would name the broker's descriptors. libc's `lchmod` uses them.
        let own = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];
        let mut through_own = own.iter().flat_map(|prefix| path.strip_prefix(prefix));
        if let Some(mut rest) = through_own.next().map(Path::iter)
            && let Some(fd) = rest.next().and_then(|name| name.to_str()?.parse().ok())
        {
            return match rest.as_path() {
                rest if rest.as_os_str().is_empty() => self.pin_descriptor(fd),
                rest => self.pin(fd, rest, follow),
            };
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
        file.map(Pinned)
    }

    /// The caller's socket `fd` itself, with its options and its place in any epoll set. `None`
    /// where the machine does not allow that, unless the broker made the socket.
    pub fn socket(&self, fd: RawFd) -> nix::Result<Option<OwnedFd>> {
        if self.brokering != Brokering::Full {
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
