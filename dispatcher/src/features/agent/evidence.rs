//! What a subagent really did, beside what it says that it did.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use subagent_runner::sandbox::Network;
use subagent_runner::watch::FileLists;

use crate::attempt::End;
use crate::core::json::Json;
use crate::core::text;
use crate::features::tools::Answer;
use crate::resources::plan::Plan;

const MOST_ENTRIES: usize = 50;
const MOST_LIST_BYTES: usize = 2 << 10;
const LONGEST_ENTRY: usize = 300;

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

#[derive(Clone, Copy)]
enum List {
    Read,
    Changed,
    Urls,
}

impl List {
    fn name(self) -> &'static str {
        ["files_read", "files_changed", "urls"][self as usize]
    }
}

impl Evidence {
    fn add(&mut self, list: List, entry: &str) {
        let entries = match list {
            List::Read => &mut self.files_read,
            List::Changed => &mut self.files_changed,
            List::Urls => &mut self.urls,
        };
        let (entry, bytes) =
            (text::one_line(entry, LONGEST_ENTRY), entries.iter().map(String::len));
        if entries.len() < MOST_ENTRIES && bytes.sum::<usize>() < MOST_LIST_BYTES {
            entries.insert(entry);
        } else if !entries.contains(&entry) {
            self.incomplete.insert(list.name().into());
        }
    }

    /// A model can invent any number of names.
    fn listed<'a>(&self, tool: &'a str) -> &'a str {
        let has_room = self.calls.len() < MOST_ENTRIES && tool.len() <= 64;
        if self.calls.contains_key(tool) || has_room && crate::features::tools::is_plain_name(tool)
        {
            tool
        } else {
            "other"
        }
    }

    pub(super) fn count_call(&mut self, tool: &str) {
        *self.calls.entry(self.listed(tool).into()).or_default() += 1;
    }

    fn count_failure(&mut self, tool: &str) {
        *self.failed_calls.entry(self.listed(tool).into()).or_default() += 1;
    }
}

/// Entries for the ledger of the subagent that a task works for, if there is one.
impl Plan {
    fn record(&self, list: List, entry: &str) {
        self.task
            .ledger
            .iter()
            .for_each(|ledger| ledger.record(|all| all.add(list, &self.mask.text(entry))));
    }

    fn record_file(&self, list: List, named: &Value) {
        let path = named.as_str().and_then(|path| {
            crate::core::task::resolve_path(path.as_ref(), &self.cwd).canonicalize().ok()
        });
        let path = path.map(|path| path.to_string_lossy().into_owned());
        path.inspect(|path| self.record(list, path));
    }

    pub(crate) fn record_url(&self, url: &str) {
        self.record(List::Urls, url);
    }

    /// What code read and changed by itself, without a tool.
    pub(crate) fn record_use_of_files(&self, end: &End) {
        if !self.runs_code_for_a_subagent() {
            return;
        }
        let files = match end {
            End::NotStarted(_) => return,
            End::Lost(_) => &FileLists::default(),
            End::Ended(ending) => &ending.findings.files,
        };
        // A task that may write nothing has changed nothing, whether or not it was watched.
        let cannot_write = self.sandbox.is_some() && self.writable.is_empty();
        for (list, paths, is_whole) in [
            (List::Read, &files.read, files.has_all_read),
            (List::Changed, &files.changed, files.has_all_changed || cannot_write),
        ] {
            for path in paths {
                self.record(list, &path.to_string_lossy());
            }
            if !is_whole {
                self.record_incomplete(list);
            }
        }
        if self.sandbox.is_none()
            || crate::core::task::NetGrant::network(&self.task.allow_net) != Network::default()
        {
            self.record_incomplete(List::Urls);
        }
    }

    fn record_incomplete(&self, list: List) {
        self.task
            .ledger
            .iter()
            .for_each(|ledger| ledger.record(|all| all.incomplete.extend([list.name().into()])));
    }

    /// A call is counted as it begins, so that one which is cut off is on record too.
    pub(crate) fn record_call(&self, tool: &str) {
        self.task
            .ledger
            .iter()
            .for_each(|ledger| ledger.record(|all| all.count_call(&self.mask.text(tool))));
    }

    pub(crate) fn record_failure(&self, tool: &str) {
        self.task
            .ledger
            .iter()
            .for_each(|ledger| ledger.record(|all| all.count_failure(&self.mask.text(tool))));
    }

    pub(crate) fn record_answer(&self, tool: &str, params: &Json, answer: &Answer) {
        if self.task.ledger.is_none() {
            return;
        }
        let value = |json: &Json| serde_json::from_str::<Value>(json.as_str()).unwrap_or_default();
        match (tool, answer) {
            (_, Err(_)) => self.record_failure(tool),
            ("read_file", Ok(_)) => self.record_file(List::Read, &value(params)["path"]),
            ("write_file" | "edit_file", Ok(_)) => {
                self.record_file(List::Changed, &value(params)["path"])
            }
            ("search", Ok(found)) => {
                let found = value(found);
                let mut paths: Vec<_> = found["matches"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|one| &one["path"])
                    .collect();
                paths.dedup();
                paths
                    .into_iter()
                    .take(MOST_ENTRIES + 1)
                    .for_each(|path| self.record_file(List::Read, path));
            }
            _ => {}
        }
    }
}
