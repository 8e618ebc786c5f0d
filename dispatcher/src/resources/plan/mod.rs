//! Planning a task: looking up everything that it names, before anything starts.
//!
//! Planning reads the file system, and any path may be on a network mount that does not answer. So
//! it must not run on an async thread.

mod background;
mod confine;
mod describe;
mod detours;
mod dotenv;
mod environment;
mod git;
mod installation;
mod launch;
mod library;
mod lineage;
mod privacy;
mod programs;
pub mod script;
mod subagent;
mod summary;
mod trust;
mod warm;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
pub use confine::{Sandbox, landlock_abi};
use detours::Detours;
use dotenv::DotenvFiles;
use environment::Environment;
pub use launch::c_string;
pub use library::Library;
pub use lineage::{Lineage, ParentAccess, Relation};
pub use privacy::Privacy;
use programs::Programs;
pub use programs::on_path;
use script::Invocation;
pub use subagent::{ModelAccess, SUBAGENT_PROCESS};
pub use summary::GrantSummary;
pub use trust::waypoints;

use crate::core::mask::Mask;
use crate::core::task::{ResolvedTask, Work, resolve_path};
use crate::core::tools::GrantedTools;
use crate::core::write_grants::WriteGrants;
use crate::resources::secrets::Secrets;

/// A task, and what else its plan depends on.
#[derive(Clone)]
pub struct PlanRequest {
    pub task: Arc<ResolvedTask>,
    pub tools: GrantedTools,
    pub lineage: Option<Lineage>,
    pub model: ModelAccess,
    /// Whether the files that its processes use are to be listed, as a subagent's evidence.
    pub lists_files: bool,
    /// Whether its stdin is `/dev/null`.
    pub has_no_input: bool,
    /// Whether a model, or a server's client, reads what it prints.
    pub is_for_model: bool,
}

/// A task with every name looked up.
pub struct Plan {
    pub task: Arc<ResolvedTask>,
    pub tools: GrantedTools,
    pub cwd: PathBuf,
    pub library: Arc<Library>,
    pub invocation: Invocation,
    environment: Environment,
    pub writable: WriteGrants,
    /// What the task, or any task that it descends from, may write.
    pub writable_by_lineage: WriteGrants,
    /// The values of its secrets and of its ancestors', all of which the mask hides.
    masked_values: Vec<String>,
    pub mask: Mask,
    /// Whether the mask also hides the credentials in the workspace's `.env` files.
    masks_dotenv: bool,
    /// What marks a line of stdout as a call.
    pub rpc_key: String,
    pub sandbox: Option<Sandbox>,
    /// `sys.path[0]`, if the task may start in a warm Python.
    warm_first_path: Option<PathBuf>,
}

/// What a planner is told once, for all its tasks.
pub struct PlannerSetup {
    pub privacy: Privacy,
    pub secrets: Arc<Secrets>,
    /// The dispatcher's own executable.
    pub runner: PathBuf,
    /// Files that hold credentials, or commands that run without a sandbox.
    pub guarded_files: Vec<PathBuf>,
    /// For each MCP server, the [`waypoints`] of the places that its code can come from.
    pub server_sources: BTreeMap<String, Vec<PathBuf>>,
}

pub struct Planner {
    setup: PlannerSetup,
    programs: Programs,
    environment: Environment,
    detours: Detours,
    dotenv_files: DotenvFiles,
    landlock_abi: OnceLock<Result<u8, String>>,
}

impl Planner {
    pub fn new(mut setup: PlannerSetup) -> Self {
        setup.guarded_files = setup.guarded_files.iter().flat_map(|file| waypoints(file)).collect();
        Self {
            setup,
            programs: Programs::default(),
            environment: Environment::from_caller(),
            detours: Detours::new(),
            dotenv_files: DotenvFiles::default(),
            landlock_abi: OnceLock::new(),
        }
    }

    pub fn privacy(&self) -> &Privacy {
        &self.setup.privacy
    }

    /// Each step needs what the steps before it have found.
    pub fn plan(&self, request: &PlanRequest, library: Arc<Library>) -> Result<Plan> {
        let PlanRequest { task, lineage, .. } = request;
        let parent = lineage.as_ref().map(|lineage| &*lineage.parent);
        let cwd = match &task.cwd {
            Some(cwd) => existing("cwd", cwd, Path::new("."))?,
            None => std::env::current_dir().context("cannot tell the current directory")?,
        };

        let mut environment = self.environment.with(&task.env);
        let mut masked_values = Vec::new();
        for secret in &task.secrets {
            let value = self.setup.secrets.value(secret, &cwd)?;
            environment.set(&secret.name, &value);
            masked_values.push(value);
        }
        masked_values.extend(parent.iter().flat_map(|parent| parent.masked_values.clone()));
        masked_values.extend(request.model.key.clone());
        let masks_dotenv = request.is_for_model || parent.is_some_and(|parent| parent.masks_dotenv);
        if masks_dotenv {
            masked_values.extend(self.dotenv_files.credentials(&cwd));
        }
        masked_values.sort_unstable();
        masked_values.dedup();

        // The task's own `PATH` decides which interpreter it gets.
        let lookup = self.programs.lookup(&environment, &cwd);
        let policy = self.privacy().policy();
        let bound = lineage.as_ref().and_then(|lineage| lineage.bound(&policy));
        let invocation = match &task.work {
            Work::Script { path, .. } => {
                let may_read = |script: &Path| bound.as_ref().is_none_or(|it| it.may_run(script));
                Invocation::of_script(path, &cwd, &lookup, may_read)
                    .map_err(|why| script::with_advice(why, path, &task.grants.network))?
            }
            Work::Code { source, language, .. } => Invocation::of_code(source, *language, &lookup)?,
            Work::Goal(_) => subagent::invocation(&self.setup.runner, task, &cwd, &lookup)?,
        };
        if let Some(directory) = &invocation.program.path_prefix {
            environment.prepend_path("PATH", directory);
        }

        let writable = WriteGrants(all_existing("allow_write", &task.grants.allow_write, &cwd)?);
        let mut plan = Plan {
            task: Arc::clone(task),
            tools: request.tools.clone(),
            cwd,
            library,
            invocation,
            environment,
            writable_by_lineage: match parent {
                Some(parent) => writable.with(&parent.writable_by_lineage),
                None => writable.clone(),
            },
            writable,
            mask: self.setup.secrets.mask(&masked_values)?,
            masked_values,
            masks_dotenv,
            rpc_key: new_rpc_key()?,
            sandbox: None,
            warm_first_path: None,
        };
        self.check_trusted_paths(&plan, lineage.as_ref())?;
        plan.warm_first_path = warm::first_path(&plan, &lookup, lineage.is_some());
        if task.grants.sandbox {
            plan.sandbox = Some(self.confine(&plan, request, &policy, bound.as_ref())?);
        }
        // These come last, so that the sandbox does not take them for paths that the task names.
        plan.add_own_variables(request.has_no_input);
        Ok(plan)
    }
}

impl Plan {
    fn add_own_variables(&mut self, has_no_input: bool) {
        let Self { environment, library, .. } = self;
        if let Some(sandbox) = &self.sandbox
            && let Some(git_config) = library.git.replacement(&sandbox.access)
        {
            environment.set_default("GIT_CONFIG_GLOBAL", git_config);
        }
        environment.append_path("PYTHONPATH", library.path());
        environment.append_path("NODE_PATH", library.path());
        environment.set("SUBAGENT_SH", library.path().join(library::SHELL_HELPER));
        environment.set("SUBAGENT_RPC", &self.rpc_key);
        if !self.tools.is_empty() {
            environment.set("SUBAGENT_TOOLS", "1");
        }
        if has_no_input {
            environment.set("SUBAGENT_NO_INPUT", "1");
        }
    }

    pub fn may_start_warm(&self) -> bool {
        self.warm_first_path.is_some()
    }
}

/// Text that a script passes on must not be able to pose as a call, so the key cannot be guessed.
fn new_rpc_key() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|why| anyhow!("cannot get random bytes: {why}"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// The canonical form of a path in the task's `field`.
fn existing(field: &str, path: &Path, start: &Path) -> Result<PathBuf> {
    resolve_path(path, start).canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound if path.to_string_lossy().contains('*') => {
            anyhow!("`{field}`: {} does not exist; give a directory, not a glob", path.display())
        }
        ErrorKind::NotFound => anyhow!("`{field}`: {} does not exist", path.display()),
        _ => anyhow!("`{field}`: {}: {error}", path.display()),
    })
}

fn all_existing(field: &str, paths: &[PathBuf], start: &Path) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| existing(field, path, start)).collect()
}
