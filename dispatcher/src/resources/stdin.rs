//! This process's own stdin.

use std::io::{self, Read};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::mpsc;

use crate::core::text;

/// How many lines are read before anybody asks for them.
const LINES_AHEAD: usize = 16;

/// This process's stdin, which waits for data even if somebody has made it non-blocking.
pub struct Stdin;

impl Read for Stdin {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        loop {
            match nix::unistd::read(&stdin, into) {
                Err(Errno::EAGAIN) => {
                    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?
                }
                done => return Ok(done?),
            };
        }
    }
}

/// The numbered lines of stdin that are not blank, as they arrive.
pub fn stdin_lines() -> mpsc::Receiver<(usize, io::Result<String>)> {
    lines_as_they_come(Stdin)
}

/// As [`stdin_lines`], for a reader that wraps stdin.
pub fn lines_as_they_come(
    reader: impl Read + Send + 'static,
) -> mpsc::Receiver<(usize, io::Result<String>)> {
    let (sender, receiver) = mpsc::channel(LINES_AHEAD);
    // A read of stdin cannot be cancelled, so it must not be on a thread that the runtime awaits.
    let for_thread = sender.clone();
    let reading = std::thread::Builder::new().spawn(move || {
        for line in text::lines(io::BufReader::new(reader)) {
            if for_thread.blocking_send(line).is_err() {
                break;
            }
        }
    });
    if let Err(error) = reading {
        let _ = sender.try_send((1, Err(error)));
    }
    receiver
}
