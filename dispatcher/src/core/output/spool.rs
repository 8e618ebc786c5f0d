//! A result as it is collected: in memory while it is allowed, then in a file for the log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// The most bytes of an oversized result that a log holds.
const MAX_SPILLED_BYTES: u64 = 64 << 20;

#[derive(Clone, Default)]
pub struct Spool {
    /// All the bytes, unless it has overflowed. Call [`Self::settle`] after adding any.
    pub bytes: Vec<u8>,
    overflow: Option<Overflow>,
}

/// A result that is larger than `max_result`.
#[derive(Clone, Debug)]
pub struct Overflow {
    pub length: u64,
    /// Unlinked. `None` past the most that is kept, or with no room on disk.
    file: Option<Arc<File>>,
}

impl Spool {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.overflow = None;
    }

    /// Moves the bytes out of memory, once there have been more than `allowed`.
    pub fn settle(&mut self, allowed: u64) {
        if self.overflow.is_none() && self.bytes.len() as u64 <= allowed {
            return;
        }
        let Overflow { length, file } = self.overflow.get_or_insert_with(|| Overflow {
            length: 0,
            file: tempfile::tempfile().ok().map(Arc::new),
        });
        let offset = std::mem::replace(length, *length + self.bytes.len() as u64);
        file.take_if(|file| {
            *length > MAX_SPILLED_BYTES || file.write_all_at(&self.bytes, offset).is_err()
        });
        self.bytes.clear();
    }

    pub fn overflow(&self) -> Option<&Overflow> {
        self.overflow.as_ref()
    }
}

impl Overflow {
    /// Whether the whole result is in the file, and can be read back.
    pub fn is_whole(&self) -> bool {
        self.file.is_some()
    }

    /// Copies the result a piece at a time, so that it is never all in memory.
    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        const PIECE_BYTES: usize = 256 << 10;
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut buffer = vec![0; PIECE_BYTES];
        for offset in (0..self.length).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min((self.length - offset) as usize)];
            file.read_exact_at(piece, offset)?;
            out.write_all(piece)?;
        }
        Ok(())
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let mut whole = Vec::with_capacity(self.length.min(MAX_SPILLED_BYTES) as usize);
        self.copy_to(&mut whole).ok().map(|()| whole)
    }
}
