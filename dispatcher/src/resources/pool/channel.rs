//! A copy of our own executable in another role, and the socket to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::socket::{Shutdown, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use subagent_runner::wire::{Inbox, Outgoing};
use tokio::io::Interest;
use tokio::net::UnixStream;

pub struct Channel {
    socket: UnixStream,
    inbox: Inbox,
}

impl Channel {
    /// With `own_group`, the terminal's signals pass the process by. One that is to make a session
    /// of its own must not lead a group.
    pub fn spawn(executable: &Path, role: &str, own_group: bool) -> io::Result<(Child, Self)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let mut command = Command::new(executable);
        command
            .arg0(role)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if own_group {
            command.process_group(0);
        }
        Ok((command.spawn()?, Self { socket, inbox: Inbox::default() }))
    }

    /// For a message so short that the socket has room for it.
    pub fn send_now(&self, message: &impl Serialize) -> io::Result<()> {
        Outgoing::new(message, &[])?.send(self.socket.as_fd())
    }

    pub async fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut message = Outgoing::new(message, fds)?;
        match message.send(self.socket.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.socket.async_io(Interest::WRITABLE, || message.send(self.socket.as_fd())).await
            }
            sent => sent,
        }
    }

    /// It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.inbox.take()? {
                return Ok(message);
            }
            self.socket
                .async_io(Interest::READABLE, || self.inbox.fill(self.socket.as_fd()))
                .await?;
        }
    }

    /// Whether a message is waiting to be read.
    pub fn has_spoken(&self) -> bool {
        super::unread_bytes(&self.socket).is_some_and(|bytes| bytes > 0)
    }

    pub fn close(&self) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}
