//! What a subagent really did, beside what it says that it did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::core::text;

pub const MAX_ENTRIES: usize = 50;
const MAX_LIST_BYTES: usize = 2 << 10;
const MAX_ENTRY_CHARS: usize = 300;
const MAX_TOOL_NAME_BYTES: usize = 64;

/// The dispatcher's own record of a model subagent and all that it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// How often each tool was called.
    pub calls: BTreeMap<String, u64>,
    /// How many of the calls to each tool ended in an error, or in code that did not succeed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_calls: BTreeMap<String, u64>,
    /// Files whose contents a tool returned, or that its code opened to read.
    pub files_read: BTreeSet<String>,
    /// Files that were made, changed or removed by a tool or by its code.
    pub files_changed: BTreeSet<String>,
    /// URLs that the `http` tool requested.
    pub urls: BTreeSet<String>,
    /// How many tasks were spawned, at any depth.
    pub subagents: u64,
    /// The lists above that may lack entries.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub incomplete: BTreeSet<String>,
}

/// One of the lists in [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum List {
    FilesRead,
    FilesChanged,
    Urls,
}

impl Evidence {
    /// Adds an entry if there is room for it. Otherwise the list becomes incomplete.
    pub(crate) fn add(&mut self, list: List, entry: &str) {
        let entries = match list {
            List::FilesRead => &mut self.files_read,
            List::FilesChanged => &mut self.files_changed,
            List::Urls => &mut self.urls,
        };
        let entry = text::one_line(entry, MAX_ENTRY_CHARS);
        let bytes: usize = entries.iter().map(String::len).sum();
        if entries.len() < MAX_ENTRIES && bytes < MAX_LIST_BYTES {
            entries.insert(entry);
        } else if !entries.contains(&entry) {
            self.mark_incomplete(list);
        }
    }

    pub(crate) fn mark_incomplete(&mut self, list: List) {
        let name = match list {
            List::FilesRead => "files_read",
            List::FilesChanged => "files_changed",
            List::Urls => "urls",
        };
        self.incomplete.insert(name.into());
    }

    pub(crate) fn count_call(&mut self, tool: &str) {
        *self.calls.entry(self.name_to_count(tool).into()).or_default() += 1;
    }

    pub(crate) fn count_failure(&mut self, tool: &str) {
        *self.failed_calls.entry(self.name_to_count(tool).into()).or_default() += 1;
    }

    /// A model can invent any number of names, so odd and surplus ones are counted as `other`.
    fn name_to_count<'a>(&self, tool: &'a str) -> &'a str {
        let can_be_added = self.calls.len() < MAX_ENTRIES
            && tool.len() <= MAX_TOOL_NAME_BYTES
            && text::is_plain_name(tool);
        if can_be_added || self.calls.contains_key(tool) { tool } else { "other" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_is_incomplete_only_once_an_entry_is_lost() {
        let mut evidence = Evidence::default();
        for number in (0..MAX_ENTRIES).chain([0]) {
            evidence.add(List::Urls, &number.to_string());
        }
        assert!(evidence.incomplete.is_empty());
        evidence.add(List::Urls, "another");
        assert_eq!(evidence.urls.len(), MAX_ENTRIES);
        assert_eq!(Vec::from_iter(evidence.incomplete), ["urls"]);
    }

    #[test]
    fn every_call_is_counted_under_a_bounded_number_of_names() {
        let mut evidence = Evidence::default();
        evidence.count_call("two words");
        for number in 0..100 {
            evidence.count_call(&format!("tool{number}"));
        }
        assert_eq!(evidence.calls.len(), MAX_ENTRIES);
        assert_eq!(evidence.calls.values().sum::<u64>(), 101);
    }
}
