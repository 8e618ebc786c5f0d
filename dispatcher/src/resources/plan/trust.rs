//! Refusing a task that could rewrite what runs with more rights than it has, or read the
//! credentials of that.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use subagent_runner::sandbox::Network;

use super::{Lineage, Plan, Planner, Relation};
use crate::core::task::{ResolvedTask, Work, resolve_path};

/// The kernel follows no more links than this either.
const MAX_LINKS: usize = 40;

impl Planner {
    pub(super) fn check_trusted_paths(&self, plan: &Plan, lineage: Option<&Lineage>) -> Result<()> {
        let callers_lineage = lineage.filter(|lineage| lineage.relation == Relation::NamedTool);
        if let Some(lineage) = callers_lineage {
            check_code_of_named_tool(plan, lineage)?;
        }
        if !plan.task.grants.sandbox {
            return Ok(());
        }
        // A named tool is the owner's own, and may be what manages such a file.
        if callers_lineage.is_none() {
            self.check_guarded_files(plan)?;
        }
        self.check_code_of_servers(plan)
    }

    /// Writing implies reading. A grant of the file itself is taken to be meant, and one of its
    /// directory is not.
    fn check_guarded_files(&self, plan: &Plan) -> Result<()> {
        for file in &self.setup.guarded_files {
            if plan.writable.exposure(&file.parent().map(Path::to_owned)).is_some() {
                bail!(
                    "`allow_write` would expose the credentials or commands in {}; move that file \
                     out of the grant",
                    file.display()
                );
            }
        }
        Ok(())
    }

    /// As `python -m` and `npx` do, a server may load what a script has put in its directory.
    fn check_code_of_servers(&self, plan: &Plan) -> Result<()> {
        for server in plan.tools.servers() {
            let sources = self.setup.server_sources.get(server).into_iter().flatten();
            if let Some(exposure) = plan.writable_by_lineage.exposure(sources) {
                bail!(
                    "`allow_write` covers {}, from which the MCP server {server} runs unsandboxed; \
                     set its `cwd` outside the grant",
                    exposure.trusted.display()
                );
            }
        }
        Ok(())
    }
}

/// A named tool has rights that its caller lacks. So the caller must not be able to supply its code,
/// nor a module that it would import.
fn check_code_of_named_tool(tool: &Plan, caller: &Lineage) -> Result<()> {
    if caller.parent.grants.is_none() || !has_rights_of_its_own(&tool.task) {
        return Ok(());
    }
    let trusted = [tool.waypoints_of_script(), vec![tool.cwd.clone()]].concat();
    if let Some(exposure) = caller.parent.writable_by_lineage.exposure(&trusted) {
        let grant = exposure.grant.display();
        bail!("the caller may write {grant}, which holds the tool's script or `cwd`");
    }
    Ok(())
}

fn has_rights_of_its_own(tool: &ResolvedTask) -> bool {
    let grants = &tool.grants;
    let paths = [&grants.allow_read, &grants.allow_write, &grants.allow_socket];
    !grants.sandbox
        || paths.iter().any(|paths| !paths.is_empty())
        || grants.network != Network::default()
        || !grants.allow_tool.is_empty()
        || !tool.env.is_empty()
        || !tool.secrets.is_empty()
}

impl Plan {
    fn waypoints_of_script(&self) -> Vec<PathBuf> {
        let Work::Script { path, .. } = &self.task.work else { return Vec::new() };
        let mut found = waypoints(&resolve_path(path, &self.cwd));
        // It may have been found on `PATH`.
        found.extend(self.invocation.script.clone());
        found
    }

    /// Whether the task, or one that it descends from, could change its script or its interpreter.
    pub fn could_rewrite_own_program(&self) -> bool {
        let trusted =
            [self.waypoints_of_script(), waypoints(&self.invocation.program.path)].concat();
        self.writable_by_lineage.exposure(&trusted).is_some()
    }
}

/// Where `path` leads, and each link on the way. Replacing any of them changes what it means.
pub fn waypoints(path: &Path) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(path.canonicalize());
    let mut pending = vec![path.to_owned()];
    while found.len() <= MAX_LINKS
        && let Some(path) = pending.pop()
    {
        for link in path.ancestors() {
            let Ok(target) = link.read_link() else { continue };
            let directory = link.with_file_name(".").canonicalize().unwrap_or_default();
            found.extend(link.file_name().map(|name| directory.join(name)));
            pending.push(directory.join(target));
        }
    }
    found
}
