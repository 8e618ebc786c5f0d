//! Messages on a Unix stream socket. Each is a 32-bit length and a postcard body, with any
//! descriptors attached to the first byte. Sending and receiving can both resume after
//! `WouldBlock`, so they work for blocking and async callers.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

// nix returns received descriptors as plain integers, which only unsafe code can take ownership of.
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = size_of::<u32>();
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(5));

/// A message on its way out.
pub struct Outgoing<'fd> {
    frame: Vec<u8>,
    sent: usize,
    fds: &'fd [BorrowedFd<'fd>],
}

impl<'fd> Outgoing<'fd> {
    /// Encodes `message`, to travel with up to four descriptors.
    pub fn new(message: &impl Serialize, fds: &'fd [BorrowedFd<'fd>]) -> io::Result<Self> {
        let mut frame = Vec::with_capacity(2048);
        frame.extend([0; HEADER]);
        let mut frame = postcard::to_extend(message, frame).map_err(io::Error::other)?;
        let length = u32::try_from(frame.len() - HEADER).map_err(io::Error::other)?;
        frame[..HEADER].copy_from_slice(&length.to_ne_bytes());
        Ok(Self::raw(frame, fds))
    }

    /// Sends `frame` as it is, for a peer that has its own message format.
    pub(crate) fn raw(frame: Vec<u8>, fds: &'fd [BorrowedFd<'fd>]) -> Self {
        Self { frame, sent: 0, fds }
    }

    /// Sends what is left. After `WouldBlock`, call it again.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while self.sent < self.frame.len() {
            let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !self.fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(self.fds));
            }
            let rest = [IoSlice::new(&self.frame[self.sent..])];
            self.sent += sendmsg(socket, &rest, &mut control, SendFlags::NOSIGNAL)?;
        }
        Ok(())
    }
}

/// Bytes and descriptors that have arrived and not been taken yet.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Inbox {
    /// Reads once. The end of the stream is `UnexpectedEof`.
    pub fn fill(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let mut chunk = [0; 16 << 10];
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut chunk)];
        let length = recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.fds.extend(fds);
            }
        }
        self.bytes.extend_from_slice(&chunk[..length]);
        if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Takes the next message, if all of it has arrived.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((header, rest)) = self.bytes.split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_ne_bytes(*header) as usize;
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(io::Error::other)?;
        self.bytes.drain(..HEADER + length);
        Ok(Some(message))
    }

    /// Takes the descriptors that came with the messages taken so far.
    pub fn take_fds(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.fds)
    }
}
