//! Resolving a task: everything that can be looked up or be wrong, before anything starts.

mod background;
mod describe;
mod detours;
mod environment;
mod exposure;
mod git;
mod goal;
mod installation;
mod launch;
pub mod library;
mod origin;
mod parent;
mod powers;
mod programs;
mod reach;
pub mod script;
pub mod secrets;
mod warm;
mod wary;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use subagent_runner::sandbox::{self, Access, Grants, Network, Policy, ReadBase, Variant};

use crate::core::mask::Mask;
use crate::core::task::{NetGrant, Read, Task};
use crate::core::task::{is_abstract_socket, resolve_path};
use crate::engine::config::Config;
use crate::features::agent::{Desk, Worker};
use crate::features::tools::{Catalogue, Granted, Host};
use detours::{Detour, Detours};
use environment::Environment;
pub use exposure::waypoints;
pub use launch::c_string;
pub use origin::{Origin, Route};
pub use parent::Parent;
pub use powers::Powers;
use programs::Programs;
pub use programs::on_path;
use reach::Reach;
use script::Invocation;
use secrets::Secrets;

/// A task with every name looked up.
pub struct Plan {
    pub task: Task,
    pub cwd: PathBuf,
    pub invocation: Invocation,
    environment: Environment,
    pub writable: Vec<PathBuf>,
    /// `NAME=VALUE` for its secrets and its ancestors', all of which the mask hides.
    secrets: Vec<String>,
    pub mask: Mask,
    pub tools: Granted,
    /// What marks a line of stdout as a call.
    pub rpc_key: String,
    pub sandbox: Option<Sandbox>,
    /// For a task with a goal.
    pub desk: Option<Desk>,
    /// `sys.path[0]`, for Python that may start warm.
    first_path: Option<PathBuf>,
}

pub struct Sandbox {
    pub variant: Variant,
    grants: Grants,
    pub access: Access,
    pub network: Network,
    sockets: Vec<PathBuf>,
    detours: Vec<Detour>,
    /// For a task whose files are evidence, the places where its reads are left out.
    background: Option<Vec<OsString>>,
}

/// What is the same for every task of a dispatcher.
pub struct Planner {
    policy: Policy,
    programs: Programs,
    secrets: Secrets,
    environment: Environment,
    detours: Detours,
    library: PathBuf,
    warm_server: OnceLock<Option<PathBuf>>,
    named_tools: BTreeMap<String, Task>,
    servers: Vec<String>,
    /// For each MCP server, the places that its code can come from.
    server_sources: BTreeMap<String, Vec<PathBuf>>,
    runner: PathBuf,
    max_depth: u32,
    guarded_files: Vec<PathBuf>,
    git: git::GlobalConfig,
    landlock_abi: OnceLock<Result<u8, String>>,
    /// The places that a task named, and when they were last found to answer.
    answered: Mutex<Option<(Instant, Vec<PathBuf>)>>,
}

/// The kernel's Landlock ABI, or a lower one from `DISPATCHER_LANDLOCK_ABI`, with which the
/// sandbox behaves as on an older kernel.
pub fn landlock_abi() -> Result<u8> {
    let abi = sandbox::landlock_abi()?;
    match std::env::var("DISPATCHER_LANDLOCK_ABI").map(|cap| cap.parse::<u8>()) {
        Err(_) => Ok(abi),
        Ok(Ok(cap @ 1..)) => Ok(abi.min(cap)),
        Ok(_) => bail!("DISPATCHER_LANDLOCK_ABI is not a number from 1"),
    }
}

impl Planner {
    /// Fills the directory `library` with what scripts import.
    pub fn new(
        policy: Policy,
        library: PathBuf,
        config: &Config,
        guarded_files: &[PathBuf],
    ) -> Result<Self> {
        library::install(&library)?;
        Ok(Self {
            policy,
            programs: Programs::default(),
            secrets: Secrets::default(),
            environment: Environment::from_caller(),
            detours: Detours::new(),
            git: git::GlobalConfig::install(&library)?,
            library,
            warm_server: OnceLock::new(),
            named_tools: config.tools.clone(),
            servers: config.mcp.names(),
            server_sources: config.mcp.sources(),
            runner: config.runner.clone(),
            max_depth: config.max_depth,
            guarded_files: guarded_files.iter().flat_map(|file| waypoints(file)).collect(),
            landlock_abi: OnceLock::new(),
            answered: Mutex::default(),
        })
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Written when it is first needed, which a single run is spared.
    pub fn warm_server(&self) -> Option<&Path> {
        self.warm_server.get_or_init(|| library::install_warm_server(&self.library).ok()).as_deref()
    }

    pub fn plan(&self, task: Task) -> Result<Plan> {
        task.check().map_err(|why| anyhow!(why))?;
        let cwd = match &task.cwd {
            Some(cwd) => existing("cwd", cwd, Path::new("."))?,
            None => std::env::current_dir().context("cannot tell the current directory")?,
        };
        let mut secrets = task
            .secret
            .iter()
            .map(|entry| {
                if task.secrets_are_values {
                    Ok(entry.clone())
                } else {
                    secrets::variable(entry, &cwd)
                }
            })
            .collect::<Result<Vec<_>>>()?;
        let mut environment = self.environment.with(task.env.iter().chain(&secrets));
        let origin = task.origin.clone();
        secrets.extend(origin.iter().flat_map(|origin| origin.parent.secrets.clone()));
        let mut worker = task.goal.as_ref().map(|_| Worker::of(&task)).transpose()?;
        secrets
            .extend(worker.iter().filter_map(|worker| Some(format!("key={}", worker.secret()?))));
        let (mask, tools) = (self.secrets.mask(&secrets)?, self.tools(&task)?);
        let reach = origin.as_ref().and_then(|origin| origin.reach(&self.policy));
        // In `/proc`, what we can read says nothing of what the parent could.
        let may_read = |script: &Path| {
            reach
                .as_ref()
                .is_none_or(|reach| reach.can_read(script) && !script.starts_with("/proc"))
        };
        let lookup = self.programs.lookup(&environment, &cwd);
        let invocation = match &mut worker {
            Some(worker) => self.invoke_subagent(worker, &cwd, &lookup)?,
            None => Invocation::of(&task, &cwd, &lookup, may_read)?,
        };
        let places: Vec<&Path> = invocation.script.as_deref().into_iter().chain([&*cwd]).collect();
        origin.iter().try_for_each(|origin| origin.check_out_of_reach(&task, &places))?;
        if let Some(directory) = &invocation.program.path_prefix {
            environment.prepend_path("PATH", directory);
        }
        let writable = all_existing("allow_write", &task.allow_write, &cwd)?;
        let rpc_key = format!("{:016x}{:016x}", crate::random(), crate::random());
        let desk = worker.map(|worker| Desk::new(worker, &mask));
        let mut plan = Plan {
            task,
            cwd,
            invocation,
            environment,
            writable,
            secrets,
            mask,
            tools,
            rpc_key,
            sandbox: None,
            desk,
            first_path: None,
        };
        plan.first_path = warm::first_path(&plan, &lookup);
        if plan.task.sandbox.unwrap_or(true) {
            let sandbox = self.confine(&plan, reach.as_ref())?;
            if let Some(git_config) = self.git.replacement(&sandbox.access) {
                plan.environment.set_default("GIT_CONFIG_GLOBAL", git_config);
            }
            plan.sandbox = Some(sandbox);
        }
        plan.environment.append_path("PYTHONPATH", &self.library);
        plan.environment.append_path("NODE_PATH", &self.library);
        plan.environment.set("SUBAGENT_SH", self.library.join(library::SHELL_HELPER));
        plan.environment.set("SUBAGENT_RPC", &plan.rpc_key);
        if !plan.tools.is_empty() {
            plan.environment.set("SUBAGENT_TOOLS", "1");
        }
        if let Some(desk) = &plan.desk {
            plan.task.input = Some(desk.brief(&plan));
        }
        Ok(plan)
    }

    pub fn catalogue<'a>(&'a self, host: Option<&'a Host>) -> Catalogue<'a> {
        Catalogue { named: &self.named_tools, host, servers: &self.servers }
    }

    fn tools(&self, task: &Task) -> Result<Granted> {
        let origin = task.origin.as_ref().filter(|origin| origin.is_bound());
        let catalogue = self.catalogue(origin.and_then(|origin| origin.parent.host.as_deref()));
        let mut tools =
            Granted::new(&task.allow_tool, catalogue, origin.map(|origin| &origin.tools))?;
        if task.goal.is_some() {
            self.fit_tools_to_role(task, &mut tools);
        }
        Ok(tools)
    }

    fn confine(&self, plan: &Plan, reach: Option<&Reach<'_>>) -> Result<Sandbox> {
        let Plan { task, cwd, invocation, environment, .. } = plan;
        let abi = self.landlock_abi.get_or_init(|| landlock_abi().map_err(|why| why.to_string()));
        let landlock_abi =
            abi.clone().map_err(|why| anyhow!("{why}; --no-sandbox runs without it"))?;

        self.check_writes(plan)?;
        let lookup = self.programs.lookup(environment, cwd);
        let mut implied = lookup.surroundings().to_vec();
        implied.extend(invocation.needs());
        implied.extend(self.git.files().iter().cloned());
        let mut named = Vec::from_iter(invocation.script.clone());
        let base = match task.read.unwrap_or_default() {
            Read::Workspace => ReadBase::Workspace,
            Read::Machine => {
                named.extend(task.args.iter().filter_map(|arg| file_named_by(arg, cwd)));
                ReadBase::Machine
            }
        };
        let read = all_existing("allow_read", &task.allow_read, cwd)?;
        let grants = Grants { base, implied, named, read, write: plan.writable.clone() };

        let socket = |path: &PathBuf| {
            if is_abstract_socket(path) {
                Ok(path.clone())
            } else {
                existing("allow_socket", path, cwd)
            }
        };
        let sockets = task.allow_socket.iter().map(socket).collect::<Result<Vec<_>>>()?;
        let mut grants = match reach {
            Some(reach) => reach.bound(grants, &sockets)?,
            None => grants,
        };
        let mut network = NetGrant::network(&task.allow_net);
        if let Some(desk) = &plan.desk {
            // The subagent's own programs and its model are its owner's choice, and no parent's.
            grants.implied.extend(invocation.needs());
            if let (Some(program), Network::Only(hosts)) = (desk.program(), &mut network) {
                hosts.push(program.host()?);
            }
        }
        let access = self.policy.access(&grants);
        let variant = Variant {
            landlock_abi,
            open_network: network == Network::Open,
            watches_files: task.watch.unwrap_or(true),
        };
        let detours = self.detours.for_task(&grants, cwd);
        let background = plan.runs_code_for_a_subagent().then(|| {
            let own = invocation.program.files.iter().chain([&self.library]).cloned();
            background::places(lookup.software().into_iter().chain(own), cwd)
        });
        Ok(Sandbox { variant, grants, access, network, sockets, detours, background })
    }
}

impl Plan {
    /// The parent agent that it works for.
    pub fn host(&self) -> Option<&Host> {
        self.task.origin.as_ref()?.parent.host.as_deref()
    }

    /// What this task, and those that it descends from, may write.
    fn writable_by_lineage(&self) -> impl Iterator<Item = &PathBuf> {
        let above = self.task.origin.iter().flat_map(|origin| &origin.parent.writable_by_lineage);
        self.writable.iter().chain(above)
    }

    /// Whether its stdin stays open for replies.
    pub fn makes_calls(&self) -> bool {
        !self.tools.is_empty() || self.desk.is_some()
    }

    /// Whether it is a model subagent's code, or an agent program, which runs code of its own.
    pub fn runs_code_for_a_subagent(&self) -> bool {
        self.task.ledger.is_some() && (self.task.goal.is_none() || self.task.with.is_some())
    }

    pub fn may_start_warm(&self) -> bool {
        self.first_path.is_some()
    }
}

fn existing(field: &str, path: &Path, start: &Path) -> Result<PathBuf> {
    resolve_path(path, start).canonicalize().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound if path.to_string_lossy().contains('*') => {
            anyhow!("`{field}`: {} does not exist; give a directory, not a glob", path.display())
        }
        std::io::ErrorKind::NotFound => anyhow!("`{field}`: {} does not exist", path.display()),
        _ => anyhow!("`{field}`: {}: {error}", path.display()),
    })
}

fn all_existing(field: &str, paths: &[PathBuf], start: &Path) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| existing(field, path, start)).collect()
}

/// The regular file that an argument names, as `FILE` or as `--option=FILE`.
fn file_named_by(argument: &OsStr, cwd: &Path) -> Option<PathBuf> {
    let option = argument
        .to_str()
        .filter(|word| word.starts_with('-'))
        .and_then(|word| word.split_once('='));
    let path = cwd.join(option.map_or(argument, |(_, value)| value.as_ref()));
    path.is_file().then(|| path.canonicalize().ok()).flatten()
}
