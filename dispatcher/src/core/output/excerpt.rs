//! The head and tail of a stream, for the log.

use std::collections::VecDeque;

use super::colour::plain_text;
use crate::core::mask::Mask;

/// How much of each end a log shows.
const KEPT_BYTES: usize = 32 << 10;

pub struct Excerpt {
    /// How many bytes of each end the text shows.
    kept: usize,
    /// How many bytes of each end are stored. This is more than `kept`, so that a secret which lies
    /// across a cut can still be recognised.
    held: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Excerpt {
    pub fn new(mask: &Mask) -> Self {
        Self::keeping(KEPT_BYTES, mask)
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
        let excess = (self.tail.len() + rest.len()).saturating_sub(self.held);
        self.tail.drain(..excess);
        self.tail.extend(rest);
    }

    /// The text, masked and safe to print on a terminal.
    pub fn into_text(self, mask: &Mask) -> String {
        let Self { head, tail, total, kept, .. } = self;
        let tail = Vec::from(tail);
        let is_complete = total == (head.len() + tail.len()) as u64;
        let masked = if is_complete {
            let whole = [head, tail].concat();
            mask.part(&whole, 0..whole.len())
        } else {
            let gap = format!("\n[... {} bytes left out ...]\n", total - 2 * kept as u64);
            let head = mask.part(&head, 0..kept);
            let tail = mask.part(&tail, tail.len() - kept..tail.len());
            [head, gap.into_bytes(), tail].concat()
        };
        // A colour code inside a secret hides it from the first pass, so the plain text is masked
        // too.
        mask.text(&plain_text(&masked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_kept_and_no_cut_reveals_a_secret() {
        let mask = Mask::new(["decoy"].into_iter()).unwrap();
        let filler = ".".repeat(400);
        for (stream, text) in [
            ("de\x1b[1mcoy!".to_owned(), "***!"),
            (format!("head{filler}tail"), "head\n[... 400 bytes left out ...]\ntail"),
            (format!("a decoy{filler}decoy z"), "a ***\n[... 406 bytes left out ...]\n*** z"),
        ] {
            let mut excerpt = Excerpt::keeping(4, &mask);
            for chunk in stream.as_bytes().chunks(7) {
                excerpt.feed(chunk);
            }
            assert_eq!(excerpt.into_text(&mask), text);
        }
    }
}
