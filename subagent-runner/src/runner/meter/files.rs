//! The files that a task holds: those in its `TMPDIR`, and those that exist only while it has them
//! open.

use std::collections::HashMap;
use std::fs::{self, Metadata, ReadDir};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::tmpdir::allocated_bytes;
use crate::tree::Process;

/// The space that some files take up. A file with several names or descriptors counts once.
#[derive(Default)]
pub struct Files {
    bytes_by_inode: HashMap<(u64, u64), u64>,
}

impl Files {
    fn add(&mut self, file: &Metadata) {
        self.bytes_by_inode.insert((file.dev(), file.ino()), allocated_bytes(file.blocks()));
    }

    pub fn contains(&self, device: u64, inode: u64) -> bool {
        self.bytes_by_inode.contains_key(&(device, inode))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_by_inode.values().sum()
    }
}

/// The open files that no directory lists.
#[derive(Default)]
pub struct Nameless {
    pub memfds: Files,
    /// Files that were removed from the `TMPDIR`, or made there with `O_TMPFILE`.
    pub temporary: Files,
}

impl Nameless {
    pub fn of(processes: &[Process], tmpdir: &Path) -> Self {
        let mut found = Self::default();
        for thread in processes.iter().filter_map(|process| process.live_thread) {
            for link in fs::read_dir(format!("/proc/{thread}/fd")).into_iter().flatten().flatten() {
                // The name is looked at first, since `stat` would hang on a dead network mount.
                let Ok(target) = fs::read_link(link.path()) else { continue };
                let files = if target.starts_with(tmpdir) {
                    &mut found.temporary
                } else if target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:") {
                    &mut found.memfds
                } else {
                    continue;
                };
                if let Ok(file) = fs::metadata(link.path())
                    && file.nlink() == 0
                {
                    files.add(&file);
                }
            }
        }
        found
    }
}

/// A walk through a `TMPDIR` that can be made in steps, so that a tree of a million files does not
/// keep the runner from its other duties.
pub struct Walk {
    pending: Vec<PathBuf>,
    current: Option<ReadDir>,
    pub found: Files,
}

impl Walk {
    pub fn new(tmpdir: &Path) -> Self {
        Self { pending: vec![tmpdir.to_owned()], current: None, found: Files::default() }
    }

    /// Looks at up to `max_entries` more entries. Returns whether the walk has ended.
    pub fn advance(&mut self, max_entries: usize) -> bool {
        for _ in 0..max_entries {
            match self.current.as_mut().and_then(|entries| entries.next()?.ok()) {
                Some(entry) => {
                    let Ok(metadata) = entry.metadata() else { continue };
                    self.found.add(&metadata);
                    if metadata.is_dir() {
                        self.pending.push(entry.path());
                    }
                }
                None => match self.pending.pop() {
                    Some(directory) => self.current = fs::read_dir(directory).ok(),
                    None => return true,
                },
            }
        }
        false
    }
}
