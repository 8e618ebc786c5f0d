//! Splitting a batch into shares, and telling afterwards whether all of them came back.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use anyhow::{Result, ensure};
use futures_util::stream::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::item::{Item, host_of, id_of};
use crate::core::finish::{Failure, OutputOptions};
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status, full_name};
pub use crate::core::shard::Shard;

/// Beyond this many, missing shares are counted and not named.
const MAX_NAMED: usize = 100;

/// The line that opens a share's output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heading {
    /// Which share it is.
    pub shard: Shard,
    /// How many tasks it has.
    pub tasks: usize,
    /// How many all shares have together.
    pub total: usize,
    /// A digest of those tasks in order, which tells one batch from another.
    pub batch: u32,
}

impl Shard {
    /// This share of a batch: every Nth task, from the Ith.
    pub async fn take(
        self,
        mut items: impl Stream<Item = Item> + Unpin,
    ) -> Result<(Heading, Vec<Item>)> {
        let mut names = HashSet::new();
        let mut digest = BatchDigest::default();
        let mut share = Vec::new();
        while let Some(item) = items.next().await {
            let name = full_name(host_of(&item).as_deref(), &id_of(&item));
            ensure!(
                !names.contains(&name),
                "the id `{name}` is repeated, so shares could not be counted"
            );
            digest.add(&name, &item);
            if names.len() % self.count as usize == self.index as usize - 1 {
                share.push(item);
            }
            names.insert(name);
        }
        let batch = digest.all.finalize().first_chunk().map_or(0, |&it| u32::from_be_bytes(it));
        Ok((Heading { shard: self, tasks: share.len(), total: names.len(), batch }, share))
    }
}

#[derive(Default)]
struct BatchDigest {
    all: Sha256,
    /// The input of the last task that had one. Most tasks share it, and it is hashed only once.
    last_input: Option<Json>,
}

impl BatchDigest {
    fn add(&mut self, name: &str, item: &Item) {
        let work = item.as_ref().ok().map(|one| &one.task).map(|task| {
            // Directories are left out, since they may differ from node to node.
            let script = task.script.as_deref().and_then(Path::file_name);
            let is_new = |input: &&Json| {
                self.last_input.as_ref().is_none_or(|last| last.as_str() != input.as_str())
            };
            let new_input = task.input.as_ref().filter(is_new);
            if task.input.is_some() {
                self.last_input.clone_from(&task.input);
            }
            (script, &task.args, &task.env, &task.code, &task.goal, task.input.is_some(), new_input)
        });
        self.all.update(Json::of(&(name, work)).as_str());
    }
}

/// The shares that a report has seen.
#[derive(Default)]
pub struct SeenShares {
    shares: BTreeMap<Shard, Share>,
    /// What each heading says of its whole batch. There must be only one.
    batches: HashSet<(u32, usize, u32)>,
    hasher: RandomState,
}

#[derive(Default)]
struct Share {
    heading: Option<Heading>,
    /// A hash of each task's host and id, so that a share which ran twice counts once.
    tasks: HashSet<u64>,
}

impl SeenShares {
    /// Takes in the line that opens a share.
    pub fn open(&mut self, heading: Heading) {
        self.shares.entry(heading.shard).or_default().heading = Some(heading);
        self.batches.insert((heading.shard.count, heading.total, heading.batch));
    }

    /// Counts an outcome toward its share, and takes that mark off it.
    pub fn count(&mut self, outcome: &mut Outcome) {
        if let Some(shard) = outcome.shard.take() {
            let task = self.hasher.hash_one((&outcome.host, &outcome.id));
            self.shares.entry(shard).or_default().tasks.insert(task);
        }
    }

    /// An `unknown` outcome for each share that is missing or short.
    pub fn absences(&self) -> Vec<Outcome> {
        let unknown = |id: &str, why: &str| {
            Failure::new(Status::Unknown, why).into_outcome(id, OutputOptions::default())
        };
        let count = self.shares.keys().map(|shard| shard.count).max().unwrap_or(0);
        if self.batches.len() > 1 || self.shares.keys().any(|shard| shard.count != count) {
            return vec![unknown("shards", "the shares are of different batches")];
        }
        let shards = (1..=count).map(|index| Shard { count, index });
        let mut absences = shards
            .filter_map(|shard| Some(unknown(&format!("shard {shard}"), &self.fault_of(shard)?)));
        let mut named: Vec<Outcome> = absences.by_ref().take(MAX_NAMED).collect();
        if let more @ 1.. = absences.count() {
            named.push(unknown("shards", &format!("{more} more shares are missing or short")));
        }
        named
    }

    fn fault_of(&self, shard: Shard) -> Option<String> {
        match self.shares.get(&shard) {
            None => Some("this share is missing".into()),
            Some(Share { heading: None, .. }) => Some("this share's first line is missing".into()),
            Some(Share { heading: Some(heading), tasks }) if tasks.len() < heading.tasks => {
                Some(format!("this share has {} of its {} outcomes", tasks.len(), heading.tasks))
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};

    use super::*;
    use crate::core::task::Task;

    fn share(shard: &str, ids: &str) -> (Heading, Vec<Item>) {
        let item = |id: char| Ok(Task { id: Some(id.into()), ..Task::default() }.into());
        let taking = shard.parse::<Shard>().unwrap().take(stream::iter(ids.chars().map(item)));
        taking.now_or_never().unwrap().unwrap()
    }

    /// The absences after each share of a batch of these ids has given this many outcomes.
    fn absences(reported: &[(&str, &str, usize)]) -> Vec<String> {
        let mut seen = SeenShares::default();
        for &(shard, ids, outcomes) in reported {
            let (heading, items) = share(shard, ids);
            seen.open(heading);
            for item in &items[..outcomes] {
                let shard = Some(heading.shard);
                seen.count(&mut Outcome { shard, ..Outcome::new(&id_of(item), Status::Ok) });
            }
        }
        seen.absences().into_iter().map(|outcome| outcome.id).collect()
    }

    #[test]
    fn a_share_has_every_nth_task() {
        let ids = |shard| share(shard, "abcde").1.iter().map(id_of).collect::<String>();
        assert_eq!([ids("1/2"), ids("2/2"), ids("6/6")], ["ace", "bd", ""]);
    }

    #[test]
    fn a_missing_short_or_foreign_share_is_noticed() {
        assert!(absences(&[("1/2", "abc", 2), ("2/2", "abc", 1)]).is_empty());
        assert_eq!(absences(&[("1/2", "abc", 2), ("1/2", "abc", 2)]), ["shard 2/2"]);
        assert_eq!(absences(&[("1/2", "abc", 1), ("2/2", "abc", 1)]), ["shard 1/2"]);
        assert_eq!(absences(&[("1/2", "abc", 2), ("2/2", "abd", 1)]), ["shards"]);
    }
}
