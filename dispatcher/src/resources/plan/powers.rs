//! What a task may do, in words for the model that is to write it or work in it.

use std::path::PathBuf;

use subagent_runner::sandbox::Network;

use super::Plan;
use crate::core::task::{NetGrant, Read};
use crate::core::text;

#[derive(Debug, Default)]
pub struct Powers {
    is_sandboxed: bool,
    reads: Vec<String>,
    writes: Vec<String>,
    /// Hosts and sockets.
    connects: Vec<String>,
    pub tools: Vec<String>,
}

impl Plan {
    /// Paths are relative to the working directory where they can be.
    pub fn powers(&self) -> Powers {
        let tools = self.tools.listed();
        let Some(sandbox) = &self.sandbox else { return Powers { tools, ..Powers::default() } };
        let texts = |paths: &[PathBuf]| -> Vec<String> {
            let text = |path: &PathBuf| match path.strip_prefix(&self.cwd) {
                Ok(inside) => format!("./{}", inside.display()),
                Err(_) => path.display().to_string(),
            };
            paths.iter().map(text).collect()
        };
        let hosts = match NetGrant::network(&self.task.allow_net) {
            Network::Open => vec!["all".to_owned()],
            Network::Only(hosts) => hosts.iter().map(ToString::to_string).collect(),
        };
        let base =
            if self.task.read == Some(Read::Workspace) { "workspace" } else { "all but homes" };
        Powers {
            is_sandboxed: true,
            reads: [vec![base.to_owned()], texts(&sandbox.grants.read)].concat(),
            writes: texts(&self.writable),
            connects: [hosts, texts(&sandbox.sockets)].concat(),
            tools,
        }
    }
}

impl Powers {
    /// Whether nothing outside the task can be changed. A built-in tool has only the task's grants.
    pub fn are_read_only(&self) -> bool {
        let is_built_in =
            |tool: &String| crate::features::tools::BUILT_IN.iter().any(|known| known.name == tool);
        self.is_sandboxed
            && self.writes.is_empty()
            && self.connects.is_empty()
            && self.tools.iter().all(is_built_in)
    }

    /// With at most `most` bytes for each list.
    pub fn sandbox(&self, most: usize) -> String {
        if !self.is_sandboxed {
            return "No sandbox".into();
        }
        let writes = [&["$TMPDIR".to_owned()], &self.writes[..]].concat();
        let [reads, writes, connects] =
            [&self.reads, &writes, &self.connects].map(|items| Self::list(items, most));
        format!("Reads: {reads}. Writes: {writes}. Network: {connects}")
    }

    /// The items in at most `most` bytes of JSON.
    pub fn list(items: &[String], most: usize) -> String {
        let all = items.join(",");
        let mut lines = (0..=most).rev().map(|characters| text::one_line(&all, characters));
        let line = lines.find(|line| serde_json::Value::from(&**line).to_string().len() <= most);
        line.filter(|line| !line.is_empty()).unwrap_or_else(|| "none".into())
    }
}
