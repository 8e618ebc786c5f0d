//! Splitting a batch into shares, and telling afterwards whether all of them came back.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::batches::source::{Item, host_of, id_of};
use crate::core::json::Json;
use crate::core::outcome::full_name;
use crate::core::outcome::{Outcome, Status};

const MOST_SHARES: u32 = 1_000_000;
/// Beyond this many, missing shares are counted and not named.
const MOST_NAMED: usize = 100;

/// Share `index` of `count`, written `I/N` with I from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    count: u32,
    index: u32,
}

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
    /// The name of a lock that each share holds for itself.
    pub fn qualify(name: &str, shard: Option<Self>) -> String {
        shard.map_or(name.to_owned(), |shard| format!("{name} {shard}"))
    }

    /// This share of a batch: every Nth task, from the Ith.
    pub fn take(self, items: Vec<Item>) -> anyhow::Result<(Heading, Vec<Item>)> {
        let (total, mut names, mut digest) = (items.len(), HashSet::new(), Sha256::new());
        for item in &items {
            let name = full_name(host_of(item).as_deref(), &id_of(item));
            // Directories are left out, since they may differ from node to node.
            let work = item.as_ref().ok().map(|task| {
                (
                    task.script.as_deref().and_then(std::path::Path::file_name),
                    &task.args,
                    &task.env,
                    &task.code,
                    &task.goal,
                    &task.input,
                )
            });
            digest.update(Json::of(&(&name, work)).as_str());
            anyhow::ensure!(
                !names.contains(&name),
                "the id `{name}` is repeated, so shares could not be counted"
            );
            names.insert(name);
        }
        let batch = digest.finalize().first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes));
        let share: Vec<Item> =
            items.into_iter().skip(self.index as usize - 1).step_by(self.count as usize).collect();
        Ok((Heading { shard: self, tasks: share.len(), total, batch }, share))
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((index @ 1.., count @ ..=MOST_SHARES)) if index <= count => {
                Ok(Self { index, count })
            }
            _ => Err(format!("give I/N, with I from 1 to N, and N at most {MOST_SHARES}")),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// The shares that a report has seen.
#[derive(Default)]
pub struct Roll {
    /// Each one's heading, and its tasks. One that ran twice counts once.
    shares: BTreeMap<Shard, (Option<Heading>, HashSet<u64>)>,
    batches: HashSet<(u32, usize, u32)>,
    hasher: RandomState,
}

impl Roll {
    /// Takes in the line that opens a share.
    pub fn open(&mut self, heading: Heading) {
        self.shares.entry(heading.shard).or_default().0 = Some(heading);
        self.batches.insert((heading.shard.count, heading.total, heading.batch));
    }

    /// Counts an outcome toward its share, and takes that mark off it.
    pub fn count(&mut self, outcome: &mut Outcome) {
        if let Some(shard) = outcome.shard.take() {
            let task = self.hasher.hash_one((&outcome.host, &outcome.id));
            self.shares.entry(shard).or_default().1.insert(task);
        }
    }

    /// An `unknown` outcome for each share that is missing or short.
    pub fn absences(&self) -> Vec<Outcome> {
        let unknown = |id: &str, why: &str| Outcome::because(id, Status::Unknown, why);
        let count = self.shares.keys().map(|shard| shard.count).max().unwrap_or(0);
        if self.batches.len() > 1 || self.shares.keys().any(|shard| shard.count != count) {
            return vec![unknown("shards", "the shares are of different batches")];
        }
        let mut absences = (1..=count).map(|index| Shard { count, index }).filter_map(|shard| {
            let why = match self.shares.get(&shard) {
                None => "this share is missing".to_owned(),
                Some((None, _)) => "this share's first line is missing".to_owned(),
                Some((Some(heading), seen)) if seen.len() < heading.tasks => {
                    format!("this share has {} of its {} outcomes", seen.len(), heading.tasks)
                }
                Some(_) => return None,
            };
            Some(unknown(&format!("shard {shard}"), &why))
        });
        let mut named: Vec<Outcome> = absences.by_ref().take(MOST_NAMED).collect();
        if let more @ 1.. = absences.count() {
            named.push(unknown("shards", &format!("{more} more shares are missing or short")));
        }
        named
    }
}
