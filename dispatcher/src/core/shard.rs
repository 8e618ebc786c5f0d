//! One share of a batch that runs on several machines.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_SHARES: u32 = 1_000_000;

/// Share `index` of `count`, written `I/N` with I from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Shard {
    pub(crate) count: u32,
    pub(crate) index: u32,
}

impl Shard {
    /// The name of a lock that each share holds for itself.
    pub fn qualify(name: &str, shard: Option<Self>) -> String {
        shard.map_or(name.to_owned(), |shard| format!("{name} {shard}"))
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((index @ 1.., count @ ..=MAX_SHARES)) if index <= count => {
                Ok(Self { index, count })
            }
            _ => Err(format!("give I/N, with I from 1 to N, and N at most {MAX_SHARES}")),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_counted_from_one() {
        assert_eq!(" 2 / 3".parse(), Ok(Shard { index: 2, count: 3 }));
        for text in ["0/3", "4/3", "1", "1/0", "1/1000001"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
