//! Holding outcomes until all those before them are out, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::core::outcome::Outcome;

/// Beyond this, waiting outcomes go to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 2 << 20;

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
        let distance = index - self.due;
        if distance == 0 {
            self.advance();
            return Some(outcome);
        }
        let line = serde_json::to_vec(&outcome).unwrap_or_default();
        let fits = self.bytes_in_memory + line.len() <= MAX_BYTES_IN_MEMORY;
        // With no room on disk, using memory is better than losing an outcome.
        let on_disk = if fits { None } else { self.spill(&line).ok() };
        let held = on_disk.unwrap_or_else(|| {
            self.bytes_in_memory += line.len();
            Held::InMemory(line.into())
        });
        if self.waiting.len() <= distance {
            self.waiting.resize_with(distance + 1, || None);
        }
        self.waiting[distance] = Some(held);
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::core::outcome::Status;

    /// The ids that come out when outcomes with hints of this size are put in, in this order.
    fn released(order: &[usize], hint_bytes: usize) -> Vec<usize> {
        let mut reorder = Reorder::default();
        let mut ids = Vec::new();
        for &index in order {
            let hint = Some("x".repeat(hint_bytes));
            let outcome = Outcome { hint, ..Outcome::new(&index.to_string(), Status::Ok) };
            let mut due = reorder.put(index, outcome);
            while let Some(outcome) = due {
                assert_eq!(outcome.hint.unwrap().len(), hint_bytes);
                ids.push(outcome.id.parse().unwrap());
                due = reorder.take_due().unwrap();
            }
            assert!(reorder.bytes_in_memory <= MAX_BYTES_IN_MEMORY);
        }
        ids
    }

    #[test]
    fn an_outcome_waits_for_all_before_it() {
        assert_eq!(released(&[2, 0], 0), [0]);
        assert_eq!(released(&[2, 0, 1], 0), [0, 1, 2]);
    }

    #[test]
    fn large_outcomes_wait_on_disk_and_come_back_whole() {
        assert_eq!(released(&[4, 3, 2, 1, 0], MAX_BYTES_IN_MEMORY / 2), [0, 1, 2, 3, 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, ..crate::core::seeded() })]

        #[test]
        fn any_order_comes_out_sorted(order in Just(Vec::from_iter(0..12)).prop_shuffle()) {
            prop_assert_eq!(released(&order, 0), Vec::from_iter(0..12));
        }
    }
}
