//! The parts of a plan that differ for a task with a goal.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Planner;
use super::installation::Program;
use super::programs::Lookup;
use super::script::Invocation;
use crate::core::task::{Role, Task};
use crate::features::agent::{self, Worker};
use crate::features::tools::Granted;
use crate::resources::plan::Origin;

impl Planner {
    /// Our own executable as a subagent. Its files include those of the agent program that it runs.
    pub(super) fn invoke_subagent(
        &self,
        worker: &mut Worker,
        cwd: &Path,
        lookup: &Lookup,
    ) -> Result<Invocation> {
        let own = self
            .runner
            .canonicalize()
            .context("the dispatcher's executable has been replaced; restart it")?;
        let mut files = vec![own];
        if let Worker::Program(access) = worker {
            let found = lookup.on_path(&access.path);
            access.path = found
                .with_context(|| format!("{} was not found on PATH", access.path.display()))?;
            let task = Task { script: Some(access.path.clone()), ..Task::default() };
            let program = Invocation::of(&task, cwd, lookup, |_| true)?;
            // An npm package keeps its native part in a sibling package.
            let places = program.script.iter().flat_map(|script| script.ancestors());
            files.extend(
                places.filter(|place| place.ends_with("node_modules")).last().map(PathBuf::from),
            );
            files.extend(program.needs().into_iter().chain(program.script));
        }
        let program =
            Program { path: self.runner.clone(), path_prefix: None, is_python: false, files };
        Ok(Invocation::in_role(Arc::new(program), agent::process::NAME))
    }

    /// Only an orchestrator with room below it spawns, and an agent program has tools of its own.
    pub(super) fn fit_tools_to_role(&self, task: &Task, tools: &mut Granted) {
        let origin = task.origin.as_ref();
        let may_spawn = task.role == Some(Role::Orchestrator)
            && origin.map_or(0, Origin::depth) < self.max_depth
            && origin.is_none_or(|origin| !origin.is_bound() || origin.tools.contains("spawn"));
        tools.names.remove("spawn");
        tools.names.extend(may_spawn.then(|| "spawn".to_owned()));
        if task.with.is_some() {
            *tools = Granted::default();
        }
    }
}
