//! What a task may do, in words for the model that is to write it or work in it.

use std::path::PathBuf;

use subagent_runner::sandbox::Network;

use super::Plan;
use crate::core::task::Read;
use crate::core::text;
use crate::core::tools::BuiltIn;

#[derive(Debug, Default)]
pub struct GrantSummary {
    is_sandboxed: bool,
    reads: Vec<String>,
    writes: Vec<String>,
    hosts_and_sockets: Vec<String>,
    pub tools: Vec<String>,
}

impl Plan {
    /// Its paths are relative to the working directory where they can be.
    pub fn grant_summary(&self) -> GrantSummary {
        let tools = self.tools.listed();
        let Some(sandbox) = &self.sandbox else {
            return GrantSummary { tools, ..GrantSummary::default() };
        };
        let texts = |paths: &[PathBuf]| -> Vec<String> {
            let text = |path: &PathBuf| match path.strip_prefix(&self.cwd) {
                Ok(inside) => format!("./{}", inside.display()),
                Err(_) => path.display().to_string(),
            };
            paths.iter().map(text).collect()
        };
        let hosts = match &self.task.grants.network {
            Network::Open => vec!["all".to_owned()],
            Network::Only(hosts) => hosts.iter().map(ToString::to_string).collect(),
        };
        let base = match self.task.grants.read {
            Read::Workspace => "workspace",
            Read::Machine => "all but homes",
        };
        GrantSummary {
            is_sandboxed: true,
            reads: [vec![base.to_owned()], texts(&sandbox.grants.read)].concat(),
            writes: texts(&self.writable.0),
            hosts_and_sockets: [hosts, texts(&sandbox.sockets)].concat(),
            tools,
        }
    }
}

impl GrantSummary {
    /// Whether nothing outside the task can be changed. A built-in tool has only the task's grants.
    pub fn is_read_only(&self) -> bool {
        self.writes.is_empty() && self.is_closed()
    }

    /// Whether the task can reach only files: no network, and no tool with rights of its own.
    pub fn is_closed(&self) -> bool {
        self.is_sandboxed
            && self.hosts_and_sockets.is_empty()
            && self.tools.iter().all(|tool| BuiltIn::named(tool).is_some())
    }

    /// The sandbox, with at most `max_bytes` for each of its three lists.
    pub fn sandbox(&self, max_bytes: usize) -> String {
        if !self.is_sandboxed {
            return "No sandbox".into();
        }
        let reads = list(&self.reads, max_bytes);
        let writes = list(&[&["$TMPDIR".to_owned()], &self.writes[..]].concat(), max_bytes);
        let network = list(&self.hosts_and_sockets, max_bytes);
        format!("Reads: {reads}. Writes: {writes}. Network: {network}")
    }

    pub fn tool_list(&self, max_bytes: usize) -> String {
        list(&self.tools, max_bytes)
    }
}

/// The items, cut so that they take at most `max_bytes` as a JSON string.
fn list(items: &[String], max_bytes: usize) -> String {
    let all = items.join(",");
    let fits =
        |line: &String| serde_json::Value::from(line.as_str()).to_string().len() <= max_bytes;
    let longest = (0..=max_bytes).rev().map(|chars| text::one_line(&all, chars)).find(fits);
    longest.filter(|line| !line.is_empty()).unwrap_or_else(|| "none".into())
}
