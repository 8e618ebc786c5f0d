//! The head and tail of a stream, for the log.

use std::collections::VecDeque;

use super::colour::plain_text;
use crate::core::mask::Mask;

/// How much is kept of each end.
const KEPT: usize = 32 << 10;

pub struct Excerpt {
    kept: usize,
    /// More is held than is kept, so that a secret across a cut is still recognised.
    held: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Excerpt {
    pub fn new(mask: &Mask) -> Self {
        Self::keeping(KEPT, mask)
    }

    pub fn keeping(kept: usize, mask: &Mask) -> Self {
        Self {
            kept,
            held: kept + mask.longest_match(),
            head: Vec::new(),
            tail: VecDeque::new(),
            total: 0,
        }
    }

    /// The length of the whole stream.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        self.total += chunk.len() as u64;
        let (head, rest) = chunk.split_at(chunk.len().min(self.held - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.held)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.held));
        self.tail.extend(rest);
    }

    /// The text, masked and safe to print on a terminal.
    pub fn into_text(self, mask: &Mask) -> String {
        let Self { mut head, tail, total, kept, .. } = self;
        let tail = Vec::from(tail);
        if total == (head.len() + tail.len()) as u64 {
            head.extend(tail);
            head = mask.part(&head, 0..head.len());
        } else {
            head = mask.part(&head, 0..kept);
            head.extend(
                format!("\n[... {} bytes left out ...]\n", total - 2 * kept as u64).bytes(),
            );
            head.extend(mask.part(&tail, tail.len() - kept..tail.len()));
        }
        // Colour codes inside a secret hide it from the first pass.
        mask.text(&plain_text(&head))
    }
}
