//! The seccomp user notification interface; see seccomp_unotify(2).

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// The descriptor on which a filter's trapped calls arrive.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // The caller sleeps while the broker runs, so the two may as well share a CPU. Before Linux
        // 6.6 this request fails, which only makes calls slower.
        // SAFETY: the request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Waits for the next trapped call.
    pub fn receive(&self) -> nix::Result<libc::seccomp_notif> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request fills in a `seccomp_notif`.
        let received =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) };
        Errno::result(received).map(|_| call)
    }

    /// Succeeds while the call is still waiting, which proves that its pid has not been reused.
    pub fn check_waiting(&self, id: u64) -> nix::Result<()> {
        // SAFETY: the request reads a `u64`.
        let valid =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) };
        Errno::result(valid).map(drop)
    }

    /// Ends the call with this result.
    pub fn finish(&self, id: u64, result: nix::Result<i64>) -> nix::Result<()> {
        let error = result.err().map_or(0, |errno| -(errno as i32));
        self.send(libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags: 0 })
    }

    /// Lets the kernel carry out the call.
    pub fn resume(&self, id: u64) -> nix::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags })
    }

    fn send(&self, response: libc::seccomp_notif_resp) -> nix::Result<()> {
        // SAFETY: the request reads a `seccomp_notif_resp`.
        let sent =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
        Errno::result(sent).map(drop)
    }

    /// Ends the call with a new descriptor for `file` as its result.
    pub fn finish_with(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        close_on_exec: bool,
    ) -> nix::Result<()> {
        match self.add(id, file, libc::SECCOMP_ADDFD_FLAG_SEND, 0, close_on_exec) {
            // Linux 5.13 needs two steps.
            Err(Errno::EINVAL) => {
                self.finish(id, self.add(id, file, 0, 0, close_on_exec).map(i64::from))
            }
            sent => sent.map(drop),
        }
    }

    /// Makes the caller's descriptor `fd` refer to `file`.
    pub fn replace(&self, id: u64, fd: RawFd, file: BorrowedFd<'_>) -> nix::Result<()> {
        self.add(id, file, libc::SECCOMP_ADDFD_FLAG_SETFD, fd, true).map(drop)
    }

    fn add(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        flags: libc::c_ulong,
        fd: RawFd,
        close_on_exec: bool,
    ) -> nix::Result<RawFd> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: flags as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: fd as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads a `seccomp_notif_addfd`.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request)
        })
    }
}
