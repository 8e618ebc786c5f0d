//! The process of a task with a goal, which is the dispatcher's own executable in another role.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use subagent_runner::sandbox::Destination;

use super::programs::Lookup;
use super::script::Invocation;
use crate::core::task::ResolvedTask;

/// The `argv[0]` that tells the executable to be a model subagent.
pub const SUBAGENT_PROCESS: &str = "subagent-model";

/// What a goal needs in order to reach its model. A script has none of it.
#[derive(Clone, Default)]
pub struct ModelAccess {
    /// The key, which is masked as a secret is.
    pub key: Option<String>,
    /// The host to which an agent program connects by itself.
    pub host: Option<Destination>,
}

pub(super) fn invocation(
    runner: &Path,
    task: &ResolvedTask,
    cwd: &Path,
    lookup: &Lookup,
) -> Result<Invocation> {
    let own = runner.canonicalize();
    let mut files = vec![own.context("the dispatcher's executable has been replaced; restart it")?];
    let mut agent_program = None;
    if let Some(with) = task.goal_options.with {
        let name = with.program_name();
        let path = lookup.on_path(name.as_ref());
        let path = path.with_context(|| format!("{name} was not found on PATH"))?;
        files.extend(files_of_agent_program(&path, cwd, lookup)?);
        agent_program = Some(path);
    }
    Ok(Invocation::in_role(runner, SUBAGENT_PROCESS, files, agent_program))
}

fn files_of_agent_program(path: &Path, cwd: &Path, lookup: &Lookup) -> Result<Vec<PathBuf>> {
    let program = Invocation::of_script(path, cwd, lookup, |_| true)?;
    // An npm package keeps its native part in a sibling package.
    let above = program.script.iter().flat_map(|script| script.ancestors());
    let packages = above.filter(|place| place.ends_with("node_modules")).last().map(PathBuf::from);
    Ok(packages.into_iter().chain(program.needs()).chain(program.script).collect())
}
