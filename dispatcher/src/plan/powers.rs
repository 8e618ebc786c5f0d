//! What a task may do, in words for the model that is to write it.

use std::path::PathBuf;

use subagent_runner::sandbox::Network;

use super::Parent;
use crate::{NetGrant, Read};

pub struct Powers {
    pub is_sandboxed: bool,
    pub reads_machine: bool,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// Hosts and sockets.
    pub connects: Vec<String>,
    pub tools: Vec<String>,
}

impl Parent {
    /// Paths are relative to the working directory where they can be.
    pub fn powers(&self) -> Powers {
        let task = &self.task;
        let texts = |paths: &[PathBuf]| -> Vec<String> {
            let text = |path: &PathBuf| match task
                .cwd
                .iter()
                .find_map(|cwd| path.strip_prefix(cwd).ok())
            {
                Some(inside) => format!("./{}", inside.display()),
                None => path.display().to_string(),
            };
            paths.iter().map(text).collect()
        };
        let hosts = match NetGrant::network(&task.allow_net) {
            Network::Open => vec!["all".to_owned()],
            Network::Only(hosts) => hosts.iter().map(ToString::to_string).collect(),
        };
        Powers {
            is_sandboxed: self.grants.is_some(),
            reads_machine: task.read.unwrap_or_default() == Read::Machine,
            reads: self.grants.iter().flat_map(|grants| texts(&grants.read)).collect(),
            writes: texts(&task.allow_write),
            connects: [hosts, texts(&task.allow_socket)].concat(),
            tools: self.tools().listed(),
        }
    }
}

impl Powers {
    /// Whether nothing outside the task can be changed. A built-in tool has only the task's grants.
    pub fn are_read_only(&self) -> bool {
        let is_built_in =
            |tool: &String| crate::tools::BUILT_IN.iter().any(|known| known.name == tool);
        self.is_sandboxed
            && self.writes.is_empty()
            && self.connects.is_empty()
            && self.tools.iter().all(is_built_in)
    }
}
