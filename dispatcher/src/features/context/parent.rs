//! A running task or a server, as the parent of other tasks. Only a [`Parent`] can give a task an
//! [`Origin`], and it narrows the task as it does so.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Logs, RunContext};
use crate::core::finish::Failure;
use crate::core::json::entry::given_id;
use crate::core::narrowing::{Asked, Bounds, MAX_ID_BYTES, Narrowed, ServerDefaults, narrow};
use crate::core::task::{Grants, Task, globs};
use crate::core::text;
use crate::core::tools::{Depth, GrantedTools, Route};
use crate::features::ledger::Ledger;
use crate::features::parent_agent::ParentAgent;
use crate::resources::plan::{Lineage, ParentAccess, Plan, Relation};
use crate::resources::queue::Queue;
use crate::resources::store::Scope;

/// How many children of one task run at once. Others wait.
const MAX_CHILDREN: usize = 16;

pub struct Parent {
    bounds: Bounds,
    access: Arc<ParentAccess>,
    tools: GrantedTools,
    depth: Depth,
    ledger: Option<Arc<Ledger>>,
    logs: Logs,
    pub(super) agent: Option<Arc<ParentAgent>>,
    pub queues: ChildQueues,
}

/// The queues that one parent's children join.
pub struct ChildQueues {
    pub foreground: Queue,
    /// Jobs have a queue of their own, so that they cannot keep a client's next request waiting.
    pub background: Queue,
    /// One runner that the parent has reserved for a child. Without it, parents that held every
    /// runner would wait for their children for ever.
    pub reserved_runner: Queue,
}

/// Where a task came from, if not from the owner.
#[derive(Clone)]
pub struct Origin {
    pub parent: Arc<Parent>,
    pub route: Route,
    pub is_background: bool,
    relation: Relation,
    /// What the parent could pass on when the task arrived. A named tool has tools of its own.
    pub offered_tools: Option<GrantedTools>,
}

/// A task that is not to be run, and the reason.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub(crate) id: String,
    pub(crate) host: Option<String>,
    pub(crate) failure: Failure,
}

impl Rejection {
    pub(crate) fn new(id: &str, why: impl Display) -> Self {
        Self { id: id.to_owned(), host: None, failure: Failure::not_started(why) }
    }
}

impl Origin {
    pub fn depth(&self) -> Depth {
        self.parent.depth.below(self.route)
    }

    pub fn lineage(&self) -> Lineage {
        Lineage { parent: Arc::clone(&self.parent.access), relation: self.relation }
    }
}

impl Parent {
    /// A task that is running as `plan`, with this `TMPDIR`.
    pub fn of_task(plan: &Plan, context: &RunContext, tmpdir: PathBuf) -> Self {
        let mut bounds = bounds_of(plan);
        if let Some(origin) = context.origin.as_ref().filter(|it| it.route != Route::NamedTool) {
            bounds.owners_env.clone_from(&origin.parent.bounds.owners_env);
        }
        Self {
            bounds,
            access: Arc::new(plan.access_as_parent(Some(tmpdir))),
            tools: plan.tools.clone(),
            depth: context.depth(),
            ledger: context.ledger.clone(),
            logs: context.logs.clone(),
            agent: context.parent_agent().cloned(),
            queues: ChildQueues::new(MAX_CHILDREN, 1),
        }
    }

    /// A server. `plan` is that of a task which has the server's flags and is never run.
    pub fn of_server(
        plan: &Plan,
        defaults: ServerDefaults,
        max_timeout: Duration,
        tasks_at_once: usize,
        scope: Scope,
        agent: Option<Arc<ParentAgent>>,
    ) -> Self {
        Self {
            bounds: Bounds { max_timeout, server: Some(defaults), ..bounds_of(plan) },
            access: Arc::new(plan.access_as_parent(None)),
            tools: plan.tools.clone(),
            depth: Depth::default(),
            ledger: None,
            logs: Logs::Stored(scope),
            agent,
            queues: ChildQueues::new(tasks_at_once, 0),
        }
    }

    pub fn has_model(&self) -> bool {
        self.bounds.goal_options.has_model()
    }

    /// The child that `json` asks for, if that is within this parent's bounds.
    pub fn child(
        self: &Arc<Self>,
        json: &str,
        route: Route,
    ) -> Result<(Task, RunContext), Rejection> {
        let reject = |id: &str, why: &dyn Display| {
            Rejection::new(&id[..text::boundary(id, MAX_ID_BYTES)], why)
        };
        let asked = Asked::parse(json)
            .map_err(|why| reject(given_id(json).as_deref().unwrap_or("task"), &why))?;
        let id = asked.task.name();
        let Narrowed { task, reads_less } =
            narrow(asked, &self.bounds).map_err(|excess| reject(&id, &excess))?;
        let offered = self.tools_offered_to(&task, route);
        Ok((task, self.context_of_child(route, Relation::Narrowed { reads_less }, Some(offered))))
    }

    /// The context for a named tool that this parent calls.
    pub fn context_of_named_tool(self: &Arc<Self>) -> RunContext {
        self.context_of_child(Route::NamedTool, Relation::NamedTool, None)
    }

    fn tools_offered_to(&self, child: &Task, route: Route) -> GrantedTools {
        let Some(server) = &self.bounds.server else { return self.tools.offered_by(route) };
        let mut offered = match child.goal {
            Some(_) => self.tools.offered_to_served_goal(server.role),
            None => self.tools.clone(),
        };
        offered.add(self.agent.iter().flat_map(|agent| agent.tools().into_keys()));
        offered
    }

    fn context_of_child(
        self: &Arc<Self>,
        route: Route,
        relation: Relation,
        offered_tools: Option<GrantedTools>,
    ) -> RunContext {
        let parent = Arc::clone(self);
        RunContext {
            origin: Some(Origin { parent, route, is_background: false, relation, offered_tools }),
            ledger: self.ledger.clone(),
            logs: self.logs.clone(),
            ..RunContext::default()
        }
    }
}

impl ChildQueues {
    fn new(at_once: usize, reserved_runners: usize) -> Self {
        Self {
            foreground: Queue::new(at_once),
            background: Queue::new(at_once),
            reserved_runner: Queue::new(reserved_runners),
        }
    }
}

fn bounds_of(plan: &Plan) -> Bounds {
    let task = &plan.task;
    let ignored = task.grants.ignore_denied.iter();
    Bounds {
        cwd: plan.cwd.clone(),
        env: task.env.clone(),
        owners_env: task.env.clone(),
        cold: task.cold,
        limits: task.limits,
        max_timeout: task.limits.timeout,
        grants: Grants {
            allow_write: plan.writable.0.clone(),
            allow_socket: plan.sandbox.iter().flat_map(|sandbox| sandbox.sockets.clone()).collect(),
            ignore_denied: ignored.map(|pattern| globs::anchored(pattern, &plan.cwd)).collect(),
            ..task.grants.clone()
        },
        goal_options: task.goal_options.clone(),
        server: None,
    }
}
