//! What a task inherits when it arrives through `spawn` or `serve`. It can only narrow that.
//!
//! Whoever wrote such a task is no more trusted than a script. This module settles all that needs
//! no look at the disk; `reach` settles the paths.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use subagent_runner::sandbox::{Grants, Network};
use subagent_runner::tmpdir;
use tokio::sync::Semaphore;

use super::{Origin, Plan, Powers, Route};
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::{GOAL_TIMEOUT, GOAL_TOOLS, globs, resolve_path};
use crate::core::task::{NetGrant, Read, Role, Span, Task};
use crate::features::tools::{Granted, Host};

/// How many tasks one task may have spawned at once. Others wait their turn.
const FAN_OUT: usize = 16;
const LONGEST_ID: usize = 4096;

#[derive(Debug)]
pub struct Parent {
    /// The limits, variables and grants to inherit, with every path canonical.
    pub(super) task: Task,
    most_timeout: Duration,
    pub(super) grants: Option<Grants>,
    /// It may share its own `TMPDIR`, but does not unless asked.
    pub(super) tmpdir: Option<PathBuf>,
    tools: Granted,
    /// Its secrets, which its children are not given, and which their logs must not hold either.
    pub(super) secrets: Vec<String>,
    /// The variables that were set by somebody who may grant anything.
    owners_env: Vec<String>,
    pub(super) writable_by_lineage: Vec<PathBuf>,
    pub(super) host: Option<Arc<Host>>,
    pub(super) depth: u32,
    pub(super) tool_depth: u32,
    pub powers: Powers,
    pub turns: Semaphore,
    /// Jobs have their own, so that they cannot keep the parent's next request waiting.
    pub background_turns: Semaphore,
    /// Room in the pool that the parent holds for one child, so that they cannot deadlock.
    pub spare: Semaphore,
}

impl Parent {
    pub fn of_task(plan: &Plan, slot: &Path) -> Self {
        let host = plan.task.origin.as_ref().and_then(|origin| origin.parent.host.clone());
        Self {
            tmpdir: Some(slot.join(tmpdir::NAME)),
            depth: plan.task.origin.as_ref().map_or(0, Origin::depth),
            tool_depth: plan.task.origin.as_ref().map_or(0, Origin::tool_depth),
            spare: Semaphore::new(1),
            ..Self::new(plan, host, plan.task.limits().timeout, FAN_OUT)
        }
    }

    /// `plan` is that of a task that is never run. Its flags are defaults too, and not only bounds.
    pub fn of_server(
        plan: &Plan,
        host: Option<Arc<Host>>,
        most_timeout: Duration,
        at_once: usize,
    ) -> Self {
        let (
            parent,
            Task { input, adapter, schema, retries, retry_delay, role, verify, context, .. },
        ) = (Self::new(plan, host, most_timeout, at_once), plan.task.clone());
        Self {
            task: Task {
                input,
                adapter,
                schema,
                retries,
                retry_delay,
                role,
                verify,
                context,
                ..parent.task
            },
            ..parent
        }
    }

    fn new(plan: &Plan, host: Option<Arc<Host>>, most_timeout: Duration, at_once: usize) -> Self {
        let Task { timeout, grace, idle_timeout, memory, cpu_time, processes, .. } = plan.task;
        let Task {
            max_output, max_file, max_result, max_calls, read, sandbox, watch, cold, ..
        } = plan.task;
        let Task { with, max_turns, max_tokens, max_summary, .. } = plan.task;
        let task = Task {
            cwd: Some(plan.cwd.clone()),
            env: plan.task.env.clone(),
            allow_net: plan.task.allow_net.clone(),
            ignore_denied: Vec::from_iter(
                plan.task.ignore_denied.iter().map(|pattern| globs::anchored(pattern, &plan.cwd)),
            ),
            allow_write: plan.writable.clone(),
            allow_socket: plan.sandbox.iter().flat_map(|sandbox| sandbox.sockets.clone()).collect(),
            timeout,
            grace,
            idle_timeout,
            memory,
            cpu_time,
            processes,
            max_output,
            max_file,
            max_result,
            max_calls,
            read,
            sandbox,
            watch,
            cold,
            model: plan.task.model.clone(),
            base_url: plan.task.base_url.clone(),
            ledger: plan.task.ledger.clone(),
            with,
            max_turns,
            max_tokens,
            max_summary,
            ..Task::default()
        };
        Self {
            task,
            most_timeout,
            grants: plan.sandbox.as_ref().map(|sandbox| sandbox.grants.clone()),
            tmpdir: None,
            tools: plan.tools.clone(),
            secrets: plan.secrets.clone(),
            writable_by_lineage: plan.writable_by_lineage().cloned().collect(),
            host,
            owners_env: plan
                .task
                .origin
                .as_ref()
                .filter(|origin| origin.is_bound())
                .map_or(&plan.task.env, |origin| &origin.parent.owners_env)
                .clone(),
            background_turns: Semaphore::new(at_once.min(Semaphore::MAX_PERMITS)),
            powers: plan.powers(),
            depth: 0,
            tool_depth: 0,
            turns: Semaphore::new(at_once.min(Semaphore::MAX_PERMITS)),
            spare: Semaphore::new(0),
        }
    }

    /// The tools that it can pass on. A server's include those that its host has registered.
    fn tools_for(&self, child: &Task, route: Route) -> Granted {
        let registered = self
            .host
            .iter()
            .filter(|_| route == Route::Served)
            .flat_map(|host| host.tools().into_keys());
        let mut tools = self.tools.clone();
        tools.names.extend(registered);
        match route {
            // With these a goal can do only what its host could do by sending more tasks.
            Route::Served if child.goal.is_some() => {
                let (has_none, delegates) =
                    (self.tools.is_empty(), self.task.role == Some(Role::Orchestrator));
                let usual = GOAL_TOOLS.into_iter().filter(|_| has_none);
                tools.names.extend(
                    usual.chain((has_none || delegates).then_some("spawn")).map(String::from),
                );
            }
            Route::Run => tools.names.retain(|tool| tool != "run" && tool != "spawn"),
            _ => {}
        }
        tools
    }

    pub fn has_model(&self) -> bool {
        self.task.model.is_some() || self.task.with.is_some()
    }

    /// The task that `json` describes, with what it leaves out inherited.
    pub fn child(self: &Arc<Self>, json: &str, route: Route) -> Result<Task, Box<Outcome>> {
        let refuse = |id: &str, why: &dyn std::fmt::Display| {
            Box::new(Outcome::because(
                &id[..crate::core::text::boundary(id, LONGEST_ID)],
                Status::NotStarted,
                why,
            ))
        };
        let asked: Task = crate::batches::source::parse_object(json).map_err(|why| {
            refuse(crate::batches::source::given_id(json).as_deref().unwrap_or("task"), &why)
        })?;
        let members = json
            .parse::<Json>()
            .map(|json| json.members().into_iter().map(|(name, _)| name).collect());
        let (id, given): (_, Vec<String>) = (asked.name(), members.unwrap_or_default());
        self.narrow(asked, route, &|field| given.iter().any(|name| name == field))
            .map_err(|why| refuse(&id, &why))
    }

    /// A list that is given, even empty, takes the place of the parent's.
    fn narrow(
        self: &Arc<Self>,
        mut asked: Task,
        route: Route,
        is_given: &dyn Fn(&str) -> bool,
    ) -> Result<Task> {
        let mut inherited = self.task.clone();
        let usual = if asked.goal.is_some() { GOAL_TIMEOUT } else { inherited.limits().timeout };
        inherited.timeout = Some(Span(usual.min(self.most_timeout)));
        for (field, list) in [
            ("allow_write", &mut inherited.allow_write),
            ("allow_socket", &mut inherited.allow_socket),
        ] {
            list.retain(|_| !is_given(field));
        }
        inherited.allow_net.retain(|_| !is_given("allow_net"));
        if asked.script.is_none() && !is_given("allow_tool") {
            asked.allow_tool = vec!["*".into()];
        }
        asked.cwd =
            asked.cwd.zip(inherited.cwd.as_deref()).map(|(cwd, start)| resolve_path(&cwd, start));
        if let Some(name) =
            asked.env.iter().find(|entry| !entry.contains('=') && !self.task.env.contains(entry))
        {
            bail!("`env` asks for the caller's variable {name}; give NAME=VALUE");
        }
        let is_literal = |entry: &String| {
            entry.split_once('=').is_some_and(|(_, value)| !value.starts_with('@'))
        };
        ensure!(
            asked.secret.iter().all(is_literal),
            "`secret` asks for one of the caller's; give NAME=VALUE"
        );

        let is_same = asked
            .model
            .as_ref()
            .is_none_or(|model| Some(model) == self.task.model.as_ref())
            && asked.base_url.as_ref().is_none_or(|url| Some(url) == self.task.base_url.as_ref())
            && asked.with.is_none_or(|with| Some(with) == self.task.with);
        ensure!(is_same, "`model`, `base_url` and `with` are for the caller's owner to choose");
        ensure!(
            asked.watch != Some(false) || self.task.watch == Some(false),
            "`watch` is for the caller's owner to turn off"
        );
        if asked.goal.is_some() {
            // A variable could choose the program that gets a key, or the verifier's own modules.
            ensure!(
                asked.env.is_empty() && asked.secret.is_empty(),
                "a goal takes no `env` or `secret` from its caller"
            );
            inherited.env.clone_from(&self.owners_env);
            let moves = asked.cwd.is_some() && asked.cwd != inherited.cwd;
            ensure!(
                self.task.verify.is_none() || asked.verify.is_none() && !moves,
                "`verify` is set by the caller's owner, and with it `cwd`"
            );
        }
        ensure!(asked.id.as_ref().is_none_or(|id| id.len() <= LONGEST_ID), "`id` is too long");

        let narrows_reading = is_given("allow_read")
            || asked.read.is_some_and(|read| read != self.task.read.unwrap_or_default());
        let mut child = asked.over(&inherited);
        if let Some(field) = self.first_excess(&child, route) {
            let most = format!(", which is {}; a bare number is seconds", Span(self.most_timeout));
            bail!(
                "`{field}` asks for more than the caller has{}",
                if field == "timeout" { &most } else { "" }
            );
        }
        child.origin = Some(Origin {
            parent: Arc::clone(self),
            route,
            is_background: false,
            narrows_reading,
            tools: self.tools_for(&child, route),
        });
        Ok(child)
    }

    fn first_excess(&self, child: &Task, route: Route) -> Option<&'static str> {
        let (parent, ours, theirs) = (&self.task, self.task.limits(), child.limits());
        let longer = |child: Option<Span>, parent: Option<Span>| {
            child.zip(parent).is_some_and(|(c, p)| c.0 > p.0)
        };
        let is_confined = self.grants.is_some();
        let (network, wanted) =
            (NetGrant::network(&parent.allow_net), NetGrant::network(&child.allow_net));
        let more_network = match &wanted {
            Network::Open => network != Network::Open,
            Network::Only(list) => !list.iter().all(|destination| network.covers(destination)),
        };
        // A spawned task ends with its parent. Nothing but this ends the attempts of a served one.
        let all_attempts =
            (theirs.timeout + child.retry_delay()).saturating_mul(child.retries.unwrap_or(0));
        let excesses = [
            (
                "retries",
                route == Route::Served
                    && child.retries > parent.retries
                    && all_attempts.saturating_add(theirs.timeout) > self.most_timeout
                    && !all_attempts.is_zero(),
            ),
            ("timeout", theirs.timeout > self.most_timeout),
            ("grace", theirs.grace > ours.grace),
            ("idle_timeout", longer(child.idle_timeout, parent.idle_timeout)),
            ("cpu_time", longer(child.cpu_time, parent.cpu_time)),
            ("memory", theirs.memory > ours.memory),
            ("processes", theirs.processes > ours.processes),
            ("max_file", theirs.max_file > ours.max_file),
            ("max_output", child.max_output() > parent.max_output()),
            ("max_result", child.max_result() > parent.max_result()),
            ("max_calls", child.max_calls() > parent.max_calls()),
            ("role", parent.role == Some(Role::Leaf) && child.role == Some(Role::Orchestrator)),
            ("max_turns", child.max_turns() > parent.max_turns()),
            ("max_tokens", child.max_tokens() > parent.max_tokens()),
            (
                "max_summary",
                parent.max_summary.is_some_and(|most| child.max_summary() > most.get()),
            ),
            ("sandbox", is_confined && child.sandbox == Some(false)),
            (
                "read",
                is_confined
                    && child.read.unwrap_or_default() == Read::Machine
                    && parent.read == Some(Read::Workspace),
            ),
            ("allow_net", is_confined && more_network),
        ];
        excesses.into_iter().find_map(|(field, exceeds)| exceeds.then_some(field))
    }
}

#[cfg(test)]
mod tests;
