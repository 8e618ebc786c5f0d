//! Giving each task of a batch an id.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::batches::item::BatchTask;

/// How often each name has been used. Names are kept as hashes, so a long stream costs little.
#[derive(Default)]
pub struct Ids {
    uses: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Ids {
    fn count(&mut self, name: &str) -> u32 {
        let uses = self.uses.entry(self.hasher.hash_one(name)).or_default();
        *uses = uses.saturating_add(1);
        *uses
    }

    /// Keeps a manifest's explicit id from being given to another task. False if it is a repeat.
    pub fn reserve(&mut self, id: &str) -> bool {
        self.count(id) == 1
    }

    /// A task without an id gets its script's stem: `disk`, then `disk-2`.
    pub fn assign(&mut self, mut one: BatchTask) -> BatchTask {
        if one.task.id.is_none() {
            let label = one.label();
            one.task.id = Some(self.unused(&label));
            one.label = Some(label);
        }
        one
    }

    fn unused(&mut self, stem: &str) -> String {
        loop {
            let count = self.count(stem);
            if count == 1 && !self.was_numbered(stem) {
                return stem.to_owned();
            }
            let numbered = format!("{stem}-{count}");
            if count > 1 && !self.was_used(&numbered) {
                return numbered;
            }
        }
    }

    fn was_used(&self, name: &str) -> bool {
        self.uses.contains_key(&self.hasher.hash_one(name))
    }

    /// Whether `name`, such as `disk-2`, has been made by numbering. Those are not stored.
    fn was_numbered(&self, name: &str) -> bool {
        name.rsplit_once('-').is_some_and(|(stem, number)| {
            let uses = self.uses.get(&self.hasher.hash_one(stem)).copied().unwrap_or(0);
            !number.starts_with('0')
                && number.parse().is_ok_and(|number| (2..=uses).contains(&number))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn no_id_is_given_twice(stems in prop::collection::vec("a(-[23]){0,2}", 0..12)) {
            let (mut ids, mut seen) = (Ids::default(), HashSet::from(["a-3".to_owned()]));
            ids.reserve("a-3");
            for stem in stems {
                prop_assert!(seen.insert(ids.unused(&stem)));
            }
        }
    }
}
