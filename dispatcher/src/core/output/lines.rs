//! Splitting a stream into lines. The result does not depend on the sizes of the chunks.

/// A longer line is handed on in pieces of this size.
pub const PIECE_BYTES: usize = 16 << 10;

/// LF and CR each end a line, so CRLF yields a line and then an empty one.
#[derive(Clone, Default)]
pub struct Lines {
    pending: Vec<u8>,
}

impl Lines {
    /// Calls `take` with each piece that is complete, and whether it ends its line.
    pub fn split(&mut self, chunk: &[u8], mut take: impl FnMut(&[u8], bool)) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            let line = &chunk[start..end];
            if self.pending.is_empty() && line.len() <= PIECE_BYTES {
                take(line, true);
            } else {
                self.extend(line, &mut take);
                self.finish(&mut take);
            }
            start = end + 1;
        }
        self.extend(&chunk[start..], &mut take);
    }

    /// Ends the current line.
    pub fn finish(&mut self, mut take: impl FnMut(&[u8], bool)) {
        take(&self.pending, true);
        self.pending.clear();
    }

    fn extend(&mut self, mut bytes: &[u8], take: &mut impl FnMut(&[u8], bool)) {
        while self.pending.len() + bytes.len() > PIECE_BYTES {
            let (fits, rest) = bytes.split_at(PIECE_BYTES - self.pending.len());
            bytes = rest;
            if self.pending.is_empty() {
                take(fits, false);
            } else {
                self.pending.extend_from_slice(fits);
                take(&self.pending, false);
                self.pending.clear();
            }
        }
        self.pending.extend_from_slice(bytes);
    }
}
