//! What a task gets when it arrives through `serve`, `mcp`, `spawn` or `run`.
//!
//! Whoever wrote such a task is trusted no more than a script. So the task inherits what it leaves
//! out from its parent, and may ask for less than the parent has, but never for more. [`narrow`] has
//! one rule for each field of a task. Grants of paths can be compared only after their links have
//! been followed, and [`super::reach`] does that when the task is planned.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use subagent_runner::sandbox::Network;

use crate::core::json::Json;
use crate::core::json::entry::parse_object;
use crate::core::task::{
    Adapter, Bytes, GOAL_TIMEOUT, GoalOptions, Grants, Limits, NetGrant, Read, Retries, Role,
    Schema, Secret, Span, Task, Variable, resolve_path,
};

pub const MAX_ID_BYTES: usize = 4096;

/// What a parent has, and so the most that its children can have.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub cwd: PathBuf,
    pub env: Vec<Variable>,
    /// The part of `env` that was set by the owner: the user who may grant anything.
    pub owners_env: Vec<Variable>,
    pub cold: bool,
    pub limits: Limits,
    /// A task's own timeout, or a server's `--max-timeout`.
    pub max_timeout: Duration,
    /// Its paths are absolute, so that they keep their meaning in another working directory.
    pub grants: Grants,
    pub goal_options: GoalOptions,
    /// `None` if the parent is a task.
    pub server: Option<ServerDefaults>,
}

/// The flags of `serve` and `mcp` that their tasks inherit, and that a task's children do not.
#[derive(Clone, Debug, Default)]
pub struct ServerDefaults {
    pub input: Option<Json>,
    pub adapter: Option<Adapter>,
    pub schema: Option<Schema>,
    pub retries: Option<u32>,
    pub retry_delay: Option<Span>,
    pub role: Option<Role>,
    pub verify: Option<PathBuf>,
    pub context: Option<String>,
}

impl ServerDefaults {
    pub fn of(flags: &Task) -> Self {
        let Task { input, adapter, schema, retries, retry_delay, role, verify, context, .. } =
            flags.clone();
        Self { input, adapter, schema, retries, retry_delay, role, verify, context }
    }
}

/// A task as a parent's script or client wrote it.
pub struct Asked {
    pub task: Task,
    given: GivenLists,
}

/// The lists that were given. One that is given, even empty, takes the place of the parent's.
#[derive(Deserialize)]
struct GivenLists {
    allow_read: Option<IgnoredAny>,
    allow_write: Option<IgnoredAny>,
    allow_socket: Option<IgnoredAny>,
    allow_net: Option<IgnoredAny>,
    allow_tool: Option<IgnoredAny>,
}

impl Asked {
    pub fn parse(json: &str) -> Result<Self, String> {
        Ok(Self { task: parse_object(json)?, given: parse_object(json)? })
    }
}

/// A task that is within its parent's bounds.
#[derive(Debug)]
pub struct Narrowed {
    pub task: Task,
    /// Whether it asked to read less than its parent. Otherwise it reads all that the parent does.
    pub reads_less: bool,
}

/// A way in which a task asked for more than its parent has.
#[derive(Debug, PartialEq, Eq)]
pub enum Excess {
    Field(&'static str),
    Timeout { max: Duration },
    CallersVariable(String),
    CallersSecret,
    Model,
    Watch,
    VariablesOfGoal,
    Verify,
    LongId,
}

impl fmt::Display for Excess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => write!(out, "`{field}` asks for more than the caller has"),
            Self::Timeout { max } => write!(
                out,
                "`timeout` asks for more than the caller has, which is {}; a bare number is seconds",
                Span(*max)
            ),
            Self::CallersVariable(name) => {
                write!(out, "`env` asks for the caller's variable {name}; give NAME=VALUE")
            }
            Self::CallersSecret => {
                write!(out, "`secret` asks for one of the caller's; give NAME=VALUE")
            }
            Self::Model => {
                write!(out, "`model`, `base_url` and `with` are for the caller's owner to choose")
            }
            Self::Watch => write!(out, "`watch` is for the caller's owner to turn off"),
            Self::VariablesOfGoal => {
                write!(out, "a goal takes no `env` or `secret` from its caller")
            }
            Self::Verify => write!(out, "`verify` is set by the caller's owner, and with it `cwd`"),
            Self::LongId => write!(out, "`id` is too long"),
        }
    }
}

/// The task that was asked for, with what it leaves out inherited from `parent`.
///
/// Neither the pattern that takes the task apart nor the expression that puts it together again has
/// a `..`. So a new field of [`Task`] does not compile until it has a rule here.
pub fn narrow(asked: Asked, parent: &Bounds) -> Result<Narrowed, Excess> {
    let Asked { task, given } = asked;
    let Task {
        id,
        script,
        args,
        code,
        language,
        goal,
        input,
        cwd,
        env,
        secret,
        adapter,
        schema,
        retries,
        retry_delay,
        cold,
        timeout,
        grace,
        idle_timeout,
        memory,
        cpu_time,
        processes,
        max_output,
        max_file,
        max_disk,
        max_result,
        read,
        allow_read,
        allow_write,
        allow_socket,
        allow_net,
        ignore_denied,
        watch,
        sandbox,
        allow_tool,
        max_calls,
        description,
        context,
        model,
        base_url,
        with,
        role,
        max_turns,
        max_tokens,
        max_summary,
        verify,
    } = task;
    let Bounds { limits, grants, goal_options, .. } = parent;
    let server = parent.server.clone().unwrap_or_default();
    let is_goal = goal.is_some();

    let cwd = cwd.map_or_else(|| parent.cwd.clone(), |cwd| resolve_path(&cwd, &parent.cwd));
    let timeout = parent.timeout(timeout, is_goal)?;
    let retry_delay = retry_delay.or(server.retry_delay);
    let reads_less = given.allow_read.is_some() || read.is_some_and(|read| read != grants.read);
    // A script has to name its tools, and inline code and goals get all of the parent's.
    let inherits_tools = script.is_none() && given.allow_tool.is_none();

    let task = Task {
        id: short_id(id)?,
        env: parent.env(env, is_goal)?,
        secret: literal_secrets(secret, is_goal)?,
        verify: parent.verify(verify, is_goal, &cwd)?,
        cwd: Some(cwd),
        retries: parent.retries(retries, timeout, retry_delay)?,
        retry_delay,

        // These give a task no power, so it may choose them freely.
        script,
        args,
        code,
        language,
        goal,
        description,
        input: input.or(server.input),
        adapter: adapter.or(server.adapter),
        schema: schema.or(server.schema),
        context: context.or(server.context),
        cold: cold.or(Some(parent.cold)),
        ignore_denied: [grants.ignore_denied.clone(), ignore_denied].concat(),

        timeout: Some(timeout),
        grace: at_most("grace", grace, Some(Span(limits.grace)))?,
        idle_timeout: at_most("idle_timeout", idle_timeout, limits.idle_timeout.map(Span))?,
        cpu_time: at_most("cpu_time", cpu_time, limits.cpu_time.map(Span))?,
        memory: at_most("memory", memory, Some(Bytes(limits.memory)))?,
        processes: at_most("processes", processes, NonZeroU32::new(limits.processes))?,
        max_file: at_most("max_file", max_file, limits.max_file.map(Bytes))?,
        max_disk: at_most("max_disk", max_disk, Some(Bytes(limits.max_disk)))?,
        max_output: at_most("max_output", max_output, Some(Bytes(limits.max_output)))?,
        max_result: at_most("max_result", max_result, Some(Bytes(limits.max_result)))?,
        max_calls: at_most("max_calls", max_calls, Some(limits.max_calls))?,

        model: unchanged(model, &goal_options.model)?,
        base_url: unchanged(base_url, &goal_options.base_url)?,
        with: unchanged(with, &goal_options.with)?,
        role: at_most("role", role, server.role)?,
        max_turns: at_most("max_turns", max_turns, Some(goal_options.max_turns))?,
        max_tokens: at_most("max_tokens", max_tokens, goal_options.max_tokens)?,
        max_summary: at_most("max_summary", max_summary, goal_options.max_summary)?,

        sandbox: stays_on(sandbox, grants.sandbox, Excess::Field("sandbox"))?,
        watch: stays_on(watch, grants.watch, Excess::Watch)?,
        read: parent.read(read)?,
        allow_net: parent.network(given.allow_net.map(|_| allow_net))?,

        // `reach` compares these paths with the parent's, and `GrantedTools` the tools.
        allow_read,
        allow_write: given_or(given.allow_write, allow_write, &grants.allow_write),
        allow_socket: given_or(given.allow_socket, allow_socket, &grants.allow_socket),
        allow_tool: if inherits_tools { vec!["*".into()] } else { allow_tool },
    };
    Ok(Narrowed { task, reads_less })
}

/// The rule for a limit: the child's value, or else the parent's. `None` is no limit.
fn at_most<T: PartialOrd>(
    field: &'static str,
    asked: Option<T>,
    parents: Option<T>,
) -> Result<Option<T>, Excess> {
    match (asked, parents) {
        (Some(asked), Some(parents)) if asked > parents => Err(Excess::Field(field)),
        (asked, parents) => Ok(asked.or(parents)),
    }
}

/// The rule for the model. A key goes to the URL, so a child may only repeat its parent's choice.
fn unchanged<T: Clone + PartialEq>(
    asked: Option<T>,
    parents: &Option<T>,
) -> Result<Option<T>, Excess> {
    if asked.is_none() || asked == *parents { Ok(parents.clone()) } else { Err(Excess::Model) }
}

/// The rule for a protection: a child cannot turn off what its parent has on.
fn stays_on(asked: Option<bool>, parents: bool, excess: Excess) -> Result<Option<bool>, Excess> {
    if parents && asked == Some(false) { Err(excess) } else { Ok(asked.or(Some(parents))) }
}

/// The rule for a list of paths: the child's if it gave one, and otherwise the parent's.
fn given_or(given: Option<IgnoredAny>, asked: Vec<PathBuf>, parents: &[PathBuf]) -> Vec<PathBuf> {
    if given.is_some() { asked } else { parents.to_vec() }
}

fn short_id(id: Option<String>) -> Result<Option<String>, Excess> {
    if id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) { Err(Excess::LongId) } else { Ok(id) }
}

/// A child inherits no secret, and cannot ask for one of the dispatcher's variables or files.
fn literal_secrets(asked: Vec<String>, is_goal: bool) -> Result<Vec<String>, Excess> {
    if !asked.iter().all(|entry| Secret::parse(entry).is_literal()) {
        Err(Excess::CallersSecret)
    } else if is_goal && !asked.is_empty() {
        Err(Excess::VariablesOfGoal)
    } else {
        Ok(asked)
    }
}

impl Bounds {
    fn timeout(&self, asked: Option<Span>, is_goal: bool) -> Result<Span, Excess> {
        let default = if is_goal { GOAL_TIMEOUT } else { self.limits.timeout };
        match asked {
            Some(Span(asked)) if asked > self.max_timeout => {
                Err(Excess::Timeout { max: self.max_timeout })
            }
            Some(asked) => Ok(asked),
            None => Ok(Span(default.min(self.max_timeout))),
        }
    }

    /// A spawned task ends with its parent. A served one does not, so if it asks for more retries
    /// than the server gives, all its attempts together must fit in `--max-timeout`.
    fn retries(
        &self,
        asked: Option<u32>,
        timeout: Span,
        delay: Option<Span>,
    ) -> Result<Option<u32>, Excess> {
        let Some(server) = &self.server else { return Ok(asked) };
        let Some(count) = asked else { return Ok(server.retries) };
        let each_retry = timeout.0 + delay.map_or(Retries::NONE.delay, |span| span.0);
        let all_attempts = each_retry.saturating_mul(count).saturating_add(timeout.0);
        if count > server.retries.unwrap_or(0) && all_attempts > self.max_timeout {
            return Err(Excess::Field("retries"));
        }
        Ok(asked)
    }

    fn env(&self, asked: Vec<String>, is_goal: bool) -> Result<Vec<String>, Excess> {
        let mut variables = asked.iter().map(|entry| Variable::parse(entry));
        if let Some(unshared) = variables.find(|one| one.value.is_none() && !self.env.contains(one))
        {
            return Err(Excess::CallersVariable(unshared.name));
        }
        // For a goal, a variable could choose the program that gets a key, or a verifier's modules.
        if is_goal && !asked.is_empty() {
            return Err(Excess::VariablesOfGoal);
        }
        let inherited = if is_goal { &self.owners_env } else { &self.env };
        Ok(inherited.iter().map(Variable::to_string).chain(asked).collect())
    }

    /// A goal cannot replace its owner's verifier, nor move to where that path is another file.
    fn verify(
        &self,
        asked: Option<PathBuf>,
        is_goal: bool,
        cwd: &Path,
    ) -> Result<Option<PathBuf>, Excess> {
        let owners = self.server.as_ref().and_then(|server| server.verify.clone());
        if is_goal && owners.is_some() && (asked.is_some() || cwd != self.cwd) {
            return Err(Excess::Verify);
        }
        Ok(asked.or(owners))
    }

    fn read(&self, asked: Option<Read>) -> Result<Option<Read>, Excess> {
        let Grants { sandbox, read, reads_machine_by_default, .. } = self.grants;
        match asked {
            Some(Read::Machine) if sandbox && read == Read::Workspace => Err(Excess::Field("read")),
            Some(asked) => Ok(Some(asked)),
            None if reads_machine_by_default => Ok(None),
            None => Ok(Some(read)),
        }
    }

    fn network(&self, asked: Option<Vec<NetGrant>>) -> Result<Vec<NetGrant>, Excess> {
        let parents = &self.grants.network;
        let Some(asked) = asked else { return Ok(NetGrant::list_for(parents)) };
        let is_within = match NetGrant::network(&asked) {
            Network::Open => *parents == Network::Open,
            Network::Only(wanted) => wanted.iter().all(|destination| parents.covers(destination)),
        };
        if is_within || !self.grants.sandbox { Ok(asked) } else { Err(Excess::Field("allow_net")) }
    }
}

#[cfg(test)]
mod tests;
