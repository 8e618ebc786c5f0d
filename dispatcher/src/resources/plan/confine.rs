//! From a task's grants to its sandbox.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use subagent_runner::sandbox::{self, Access, Grants, Network, Policy, ReadBase, Variant};

use super::detours::Detour;
use super::lineage::Bound;
use super::{Plan, PlanRequest, Planner, all_existing, background, existing};
use crate::core::task::{Read, globs, is_abstract_socket};

/// All paths are canonical.
pub struct Sandbox {
    pub variant: Variant,
    pub(super) grants: Grants,
    pub access: Access,
    pub network: Network,
    pub sockets: Vec<PathBuf>,
    /// The patterns of `ignore_denied`, in the form in which they match refusals.
    pub ignored: Vec<String>,
    pub(super) detours: Vec<Detour>,
    /// If the task's files are listed, the places where its reads are left out.
    pub(super) background: Option<Vec<OsString>>,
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
    pub(super) fn confine(
        &self,
        plan: &Plan,
        request: &PlanRequest,
        policy: &Policy,
        bound: Option<&Bound<'_>>,
    ) -> Result<Sandbox> {
        let Plan { task, cwd, invocation, environment, library, .. } = plan;
        let abi = self.landlock_abi.get_or_init(|| landlock_abi().map_err(|why| why.to_string()));
        let landlock_abi =
            abi.clone().map_err(|why| anyhow!("{why}; --no-sandbox runs without it"))?;

        let lookup = self.programs.lookup(environment, cwd);
        let mut named = Vec::from_iter(invocation.script.clone());
        let base = match task.grants.read {
            Read::Workspace => ReadBase::Workspace,
            Read::Machine => {
                named.extend(task.work.args().iter().filter_map(|arg| file_named_by(arg, cwd)));
                ReadBase::Machine
            }
        };
        let mut grants = Grants {
            base,
            implied: [lookup.surroundings(), &invocation.needs(), library.git.files()].concat(),
            named,
            read: all_existing("allow_read", &task.grants.allow_read, cwd)?,
            write: plan.writable.0.clone(),
        };
        let sockets = task.grants.allow_socket.iter().map(|socket| existing_socket(socket, cwd));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        if let Some(bound) = bound {
            grants = bound.apply(grants, &sockets)?;
        }

        // A subagent's programs and its model are the owner's choice, so no parent bounds them.
        if task.work.is_goal() {
            grants.implied.extend(invocation.needs());
        }
        let mut network = task.grants.network.clone();
        if let Network::Only(hosts) = &mut network {
            hosts.extend(request.model.host.clone());
        }

        let background = request.lists_files.then(|| {
            let own = invocation.program.files.iter().cloned().chain([library.path().into()]);
            background::places(lookup.software().into_iter().chain(own), cwd)
        });
        Ok(Sandbox {
            variant: Variant {
                landlock_abi,
                open_network: network == Network::Open,
                watches_files: task.grants.watch,
            },
            access: self.access_of(plan, &grants, policy),
            detours: self.detours.for_task(&grants, cwd),
            ignored: ignored_patterns(&task.grants.ignore_denied, cwd),
            grants,
            network,
            sockets,
            background,
        })
    }

    /// A task may read the files of its own secrets that are withheld from other tasks. They are no
    /// part of its grants, so its children do not inherit them.
    fn access_of(&self, plan: &Plan, grants: &Grants, policy: &Policy) -> Access {
        // The file tools run under the same rules, without a broker.
        let is_watched = plan.task.grants.watch && plan.tools.is_empty();
        let cwd = plan.task.cwd.as_deref();
        let own_files = plan.task.secrets.iter().filter_map(|secret| secret.file(cwd));
        let mut own_files = own_files.filter(|file| self.privacy().is_withheld(file)).peekable();
        if own_files.peek().is_none() {
            return policy.access(grants, is_watched);
        }
        let mut grants = grants.clone();
        grants.read.extend(own_files.flat_map(std::fs::canonicalize).filter(|it| it.is_file()));
        policy.access(&grants, is_watched)
    }
}

fn existing_socket(socket: &Path, cwd: &Path) -> Result<PathBuf> {
    if is_abstract_socket(socket) {
        Ok(socket.into())
    } else {
        existing("allow_socket", socket, cwd)
    }
}

/// The regular file that an argument names, as `FILE` or as `--option=FILE`.
fn file_named_by(argument: &OsStr, cwd: &Path) -> Option<PathBuf> {
    let option = argument.to_str().filter(|word| word.starts_with('-'));
    let value = option.and_then(|word| word.split_once('=')).map(|(_, value)| value.as_ref());
    let path = cwd.join(value.unwrap_or(argument));
    if path.is_file() { path.canonicalize().ok() } else { None }
}

/// Refusals name canonical paths, so each pattern is also given with its links followed.
fn ignored_patterns(patterns: &[String], cwd: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for pattern in patterns.iter().map(|pattern| globs::anchored(pattern, cwd)) {
        if pattern.starts_with('/') {
            all.extend(with_links_followed(&pattern));
        }
        all.push(pattern);
    }
    all
}

/// Follows the links in the longest start of a pattern that is an existing path.
fn with_links_followed(pattern: &str) -> Option<String> {
    let pattern = Path::new(pattern);
    let (start, real) =
        pattern.ancestors().find_map(|start| Some((start, start.canonicalize().ok()?)))?;
    let real = globset::escape(real.to_str()?);
    let rest = pattern.strip_prefix(start).ok()?.to_str()?;
    Some(if rest.is_empty() { real } else { format!("{}/{rest}", real.trim_end_matches('/')) })
}
