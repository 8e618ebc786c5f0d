//! The descriptors that a task's first process is started with.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::protocol::Launch;

pub struct Descriptors {
    pub stdio: [OwnedFd; 3],
    pub replies: Option<OwnedFd>,
    pub ruleset: Option<OwnedFd>,
}

impl Descriptors {
    /// Sorts those that came with `launch`. It is `None` if any of them is missing.
    pub fn of(launch: &Launch, mut received: Vec<OwnedFd>) -> Option<Self> {
        let ruleset = received.pop_if(|_| launch.sandbox.is_some());
        let replies = received.pop_if(|_| launch.has_replies_fd);
        Some(Self { stdio: received.try_into().ok()?, replies, ruleset })
    }

    /// All of them, in the order in which they are sent.
    pub fn all(&self) -> Vec<BorrowedFd<'_>> {
        self.stdio.iter().chain(&self.replies).chain(&self.ruleset).map(AsFd::as_fd).collect()
    }
}
