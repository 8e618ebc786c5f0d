//! Write grants that would give a task what runs outside its sandbox, or the credentials of that.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Plan, Planner};

impl Planner {
    pub(super) fn check_writes(&self, plan: &Plan) -> Result<()> {
        // Writing implies reading. A grant of the file itself is meant, and a tool may own it.
        let is_exposed = |file: &&PathBuf| {
            plan.writable.iter().any(|root| file.starts_with(root) && *file != root)
        };
        let is_tool = plan.task.origin.as_ref().is_some_and(|origin| !origin.is_bound());
        if let Some(file) = self.guarded_files.iter().find(is_exposed).filter(|_| !is_tool) {
            bail!(
                "`allow_write` would expose the credentials or commands in {}; move that file out of the grant",
                file.display()
            );
        }
        // As `python -m` and `npx` do, a server may load what a script has put in its directory.
        for server in plan.tools.servers() {
            let sources = self.server_sources.get(server).into_iter().flatten();
            let mut writable = sources
                .filter(|source| plan.writable_by_lineage().any(|root| source.starts_with(root)));
            if let Some(source) = writable.next() {
                bail!(
                    "`allow_write` covers {}, from which the MCP server {server} runs unsandboxed; set its `cwd` outside the grant",
                    source.display()
                );
            }
        }
        Ok(())
    }
}
