//! Write grants that would give a task what runs outside its sandbox, or the credentials of that.

use std::path::{Path, PathBuf};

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
            let mut sources = self.server_sources.get(server).into_iter().flatten();
            if let Some(source) = sources.find(|source| plan.may_write(source)) {
                bail!(
                    "`allow_write` covers {}, from which the MCP server {server} runs unsandboxed; set its `cwd` outside the grant",
                    source.display()
                );
            }
        }
        Ok(())
    }
}

/// What a task, or one that it descends from, may write. The paths are canonical.
impl Plan {
    pub fn may_write(&self, path: &Path) -> bool {
        self.writable_by_lineage().any(|root| path.starts_with(root))
    }

    pub(super) fn may_write_any_of(&self, trees: &[PathBuf]) -> bool {
        let lies_inside = |root: &PathBuf| trees.iter().any(|tree| root.starts_with(tree));
        trees.iter().any(|tree| self.may_write(tree)) || self.writable_by_lineage().any(lies_inside)
    }
}

/// Where `path` leads, and each link on the way: replacing any of them changes what it means.
pub fn waypoints(path: &Path) -> Vec<PathBuf> {
    const MOST_LINKS: usize = 40;
    let (mut found, mut pending) = (Vec::from_iter(path.canonicalize()), vec![path.to_owned()]);
    while let Some(path) = pending.pop().filter(|_| found.len() <= MOST_LINKS) {
        for (link, target) in
            path.ancestors().filter_map(|link| Some((link, link.read_link().ok()?)))
        {
            let directory = link.with_file_name(".").canonicalize().unwrap_or_default();
            found.extend(link.file_name().map(|name| directory.join(name)));
            pending.push(directory.join(target));
        }
    }
    found
}
