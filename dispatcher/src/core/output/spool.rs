//! A result as it is collected: in memory while it is allowed, then in a file for the log.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// The most bytes of an oversized result that a log holds.
const MOST_SPILLED: u64 = 64 << 20;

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
            *length > MOST_SPILLED || file.write_all_at(&self.bytes, offset).is_err()
        });
        self.bytes.clear();
    }

    pub fn overflow(&self) -> Option<&Overflow> {
        self.overflow.as_ref()
    }
}

impl Overflow {
    pub fn read(&self) -> Option<Vec<u8>> {
        let file = self.file.as_ref()?;
        let mut whole = vec![0; self.length as usize];
        file.read_exact_at(&mut whole, 0).ok().map(|()| whole)
    }
}
