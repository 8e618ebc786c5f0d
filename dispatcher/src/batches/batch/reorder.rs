//! Holding outcomes until all those before them are out, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::core::outcome::Outcome;

/// Beyond this, waiting outcomes go to a temporary file.
const MOST_BYTES_IN_MEMORY: usize = 2 << 20;

enum Held {
    InMemory(Box<[u8]>),
    OnDisk { offset: u64, length: usize },
}

#[derive(Default)]
pub struct Reorder {
    /// The index of the task whose outcome is due, and which is first in `waiting`.
    due: usize,
    waiting: VecDeque<Option<Held>>,
    bytes_in_memory: usize,
    spill: Option<(File, u64)>,
}

impl Reorder {
    /// Returns the outcome at once if it is due.
    pub fn put(&mut self, index: usize, outcome: Outcome) -> Option<Outcome> {
        let place = index - self.due;
        if place == 0 {
            self.advance();
            return Some(outcome);
        }
        let line = serde_json::to_vec(&outcome).unwrap_or_default();
        let fits = self.bytes_in_memory + line.len() <= MOST_BYTES_IN_MEMORY;
        // With no room on disk, using memory is better than losing an outcome.
        let spilled = (!fits).then(|| self.spill(&line).ok()).flatten();
        if self.waiting.len() <= place {
            self.waiting.resize_with(place + 1, || None);
        }
        self.waiting[place] = spilled.or_else(|| {
            self.bytes_in_memory += line.len();
            Some(Held::InMemory(line.into()))
        });
        None
    }

    pub fn take_due(&mut self) -> io::Result<Option<Outcome>> {
        let line = match (self.waiting.front_mut().and_then(Option::take), &self.spill) {
            (Some(Held::InMemory(line)), _) => {
                self.bytes_in_memory -= line.len();
                line.into_vec()
            }
            (Some(Held::OnDisk { offset, length }), Some((file, _))) => {
                let mut line = vec![0; length];
                file.read_exact_at(&mut line, offset)?;
                line
            }
            _ => return Ok(None),
        };
        self.advance();
        Ok(Some(serde_json::from_slice(&line)?))
    }

    fn advance(&mut self) {
        self.due += 1;
        self.waiting.pop_front();
        if self.waiting.is_empty() {
            self.spill = None;
        }
    }

    fn spill(&mut self, line: &[u8]) -> io::Result<Held> {
        let (file, end) = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert((tempfile::tempfile()?, 0)),
        };
        file.write_all_at(line, *end)?;
        let offset = std::mem::replace(end, *end + line.len() as u64);
        Ok(Held::OnDisk { offset, length: line.len() })
    }
}
