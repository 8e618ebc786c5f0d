//! The tools that exist for all the tasks of one dispatcher.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::core::finish::OutputOptions;
use crate::core::task::{ResolvedTask, Task};
use crate::core::text;
use crate::core::tools::{BuiltIn, Description, GrantedTools, KnownTools, Route};
use crate::features::context::RunContext;
use crate::features::mcp_servers::McpServers;
use crate::features::parent_agent::ParentAgent;

pub struct Toolbox {
    /// The tasks that the owner has defined as tools, by name.
    pub named: BTreeMap<String, Task>,
    pub servers: McpServers,
    pub server_names: Vec<String>,
    pub max_depth: u32,
    /// The executable that carries out the file tools.
    pub executable: PathBuf,
    pub output: OutputOptions,
}

impl Toolbox {
    /// The tools that a task may call. It compiles the task's patterns, which can take a while.
    pub fn granted_to(&self, task: &ResolvedTask, context: &RunContext) -> Result<GrantedTools> {
        // A named tool was defined before any parent agent had registered tools.
        let agent = context.parent_agent().filter(|_| context.route() != Some(Route::NamedTool));
        let known =
            || KnownTools { names: self.names(agent).collect(), servers: &self.server_names };
        let offered = context.origin.as_ref().and_then(|origin| origin.offered_tools.as_ref());
        GrantedTools::for_task(task, known, offered, context.depth().may_spawn(self.max_depth))
    }

    /// The names of all tools but those of MCP servers.
    fn names(&self, agent: Option<&Arc<ParentAgent>>) -> impl Iterator<Item = String> {
        let built_in = BuiltIn::ALL.into_iter().map(|tool| tool.name().to_owned());
        built_in.chain(self.defined(agent).map(|tool| tool.name))
    }

    /// The named tools, and those of the parent agent.
    fn defined(&self, agent: Option<&Arc<ParentAgent>>) -> impl Iterator<Item = Description> {
        let named = self.named.iter();
        let named =
            named.map(|(name, task)| (name.clone(), task.description.clone().unwrap_or_default()));
        let all = named.chain(agent.map(|agent| agent.tools()).unwrap_or_default());
        all.map(|(name, description)| Description { name, description, schema: None })
    }

    /// The granted tools, except those of MCP servers.
    pub(super) fn describe(
        &self,
        granted: &GrantedTools,
        agent: Option<&Arc<ParentAgent>>,
    ) -> Vec<Description> {
        let built_in = BuiltIn::ALL.into_iter().filter(|tool| granted.contains(tool.name()));
        let defined = self.defined(agent).filter(|tool| granted.contains(&tool.name));
        built_in.map(BuiltIn::describe).chain(defined).collect()
    }

    /// Whether a tool exists, or could exist on an MCP server that has not been asked.
    pub(super) fn may_have(&self, tool: &str, agent: Option<&Arc<ParentAgent>>) -> bool {
        match tool.split_once('.') {
            Some((server, name)) => self.servers.get(server).is_some() && text::is_plain_name(name),
            None => self.names(agent).any(|name| name == tool),
        }
    }
}
