//! A task's refusals, in order, without repeats, and in bounded memory.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::sandbox::{Refusal, Remedy};

/// This holds about 50,000 refusals of ordinary paths.
const MAX_BYTES: usize = 8 << 20;
/// What a refusal costs besides its subject.
const OVERHEAD_BYTES: usize = 100;

/// The distinct refusals of one task, in the order in which they first happened.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RefusalLog {
    listed: Vec<Refusal>,
    unlisted: u64,
    #[serde(skip)]
    seen: HashSet<Refusal>,
    bytes: usize,
}

impl RefusalLog {
    /// Adds a refusal, unless it is a repeat. Once the log is full, a refusal is only counted.
    pub fn add(&mut self, refusal: Refusal) {
        if self.seen.contains(&refusal) {
            return;
        }
        if self.bytes > MAX_BYTES {
            self.unlisted += 1;
            return;
        }
        self.bytes += refusal.subject.len() + OVERHEAD_BYTES;
        if let Remedy::ReadEach(paths) = &refusal.remedy {
            self.bytes += paths.iter().map(|path| path.len()).sum::<usize>();
        }
        self.seen.insert(refusal.clone());
        self.listed.push(refusal);
    }

    /// Forgets the refusals that turned out not to matter.
    pub(crate) fn forget(&mut self, does_not_matter: impl Fn(&Refusal) -> bool) {
        for refusal in self.listed.extract_if(.., |refusal| does_not_matter(refusal)) {
            self.seen.remove(&refusal);
        }
    }

    /// The refusals that there was room for.
    pub fn listed(&self) -> &[Refusal] {
        &self.listed
    }

    /// How many refusals came after the log was full.
    pub fn unlisted(&self) -> u64 {
        self.unlisted
    }

    /// Adds all of another log.
    pub fn append(&mut self, other: Self) {
        // `seen` is not serialised, so rebuild it for a log that came from another process.
        if self.seen.is_empty() && !other.listed.is_empty() {
            self.seen.extend(self.listed.iter().cloned());
        }
        self.unlisted += other.unlisted;
        for refusal in other.listed {
            self.add(refusal);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::Act;

    fn refusal(number: usize) -> Refusal {
        Refusal::new(Act::Read, format!("/{number:1000}"), Remedy::NoSandbox)
    }

    #[test]
    fn a_repeat_is_dropped_and_a_flood_is_counted() {
        let mut log = RefusalLog::default();
        for number in (0..10_000).chain([0, 1]) {
            log.add(refusal(number));
        }
        assert!(log.listed().len() < 8000);
        assert_eq!(log.listed().len() as u64 + log.unlisted(), 10_000);
        assert_eq!(log.listed()[..2], [refusal(0), refusal(1)]);
    }
}
