//! Splitting a batch into shares, and telling afterwards whether all of them came back.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Outcome, Status};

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
}

impl Shard {
    /// Whether the task at this position of the batch, from 0, is in the share.
    pub fn holds(self, position: usize) -> bool {
        position % self.count as usize + 1 == self.index as usize
    }

    /// The heading for this share of `total` tasks.
    pub fn heading(self, total: usize) -> Heading {
        let tasks = (total + 1).saturating_sub(self.index as usize).div_ceil(self.count as usize);
        Heading { shard: self, tasks, total }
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
    batches: HashSet<(u32, usize)>,
    hasher: RandomState,
}

impl Roll {
    /// Takes in the line that opens a share.
    pub fn open(&mut self, heading: Heading) {
        self.shares.entry(heading.shard).or_default().0 = Some(heading);
        self.batches.insert((heading.shard.count, heading.total));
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
