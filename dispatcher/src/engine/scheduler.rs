//! All that a task waits for before it starts. It joins these queues, always in this order:
//!
//! | queue | who joins it | size |
//! |---|---|---|
//! | its host's tasks, and then the connections | a task on another host, which joins no other | `-j`, `--max-hosts` |
//! | model subagents | a goal | `--max-agents` |
//! | its parent's children | a script that was served or spawned | `-j` of a server; 16 for a task |
//! | runners | every task on this machine | what the limit on descriptors allows |
//!
//! A parent keeps its permits while it waits for its children. So that this cannot deadlock, it
//! lends a child its permit for subagents, and it reserves a runner for each level below it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use subagent_runner::lock;

use crate::core::task::ResolvedTask;
use crate::core::tools::Route;
use crate::features::context::{Origin, RunContext};
use crate::features::parent_agent::ParentAgent;
use crate::features::remote::{Connector, Machine};
use crate::resources::queue::{Permit, Queue};

pub struct Scheduler {
    subagents: Queue,
    runners: Queue,
    runner_count: u32,
    max_depth: u32,
    has_named_tools: bool,
}

/// A task's permits. It holds them from before its start until its last attempt has ended.
#[derive(Default)]
pub struct Admission {
    /// Its permit for a host or as a model subagent, which it keeps between attempts.
    _kept: Option<Permit>,
    /// What it needs for an attempt on this machine.
    needs: Option<Needs>,
    /// The permits for those needs, which it gives up between attempts.
    for_attempt: Mutex<Vec<Permit>>,
}

struct Needs {
    siblings: Option<Queue>,
    /// The client that gets its outcome. While that does not read, outcomes would only pile up.
    reader: Option<Arc<ParentAgent>>,
    runners: Queue,
    runner_count: u32,
    /// The runner that its parent has reserved will do in place of `runners`.
    reserved_runner: Option<Queue>,
}

impl Admission {
    /// Lets other tasks run while this one waits for its next attempt.
    pub async fn pause(&self, delay: Duration) {
        lock(&self.for_attempt).clear();
        tokio::time::sleep(delay).await;
        self.wait_for_attempt().await;
    }

    async fn wait_for_attempt(&self) {
        let Some(needs) = &self.needs else { return };
        let mut permits = Vec::new();
        if let Some(siblings) = &needs.siblings {
            permits.push(siblings.wait().await);
        }
        if let Some(reader) = &needs.reader {
            reader.until_reading().await;
        }
        let runners = needs.runners.wait_for(needs.runner_count);
        permits.push(first_of(runners, wait_if_any(needs.reserved_runner.as_ref())).await);
        *lock(&self.for_attempt) = permits;
    }
}

impl Scheduler {
    pub fn new(
        max_agents: usize,
        runner_count: u32,
        max_depth: u32,
        has_named_tools: bool,
    ) -> Self {
        Self {
            subagents: Queue::new(max_agents.max(1)),
            runners: Queue::new(runner_count as usize),
            runner_count,
            max_depth,
            has_named_tools,
        }
    }

    /// Waits until the host is connected, or cannot be, and may be given another task.
    pub async fn admit_to_host(&self, machine: &Machine, connector: &Connector) -> Admission {
        let permit = machine.tasks.wait().await;
        machine.connect(connector, machine.connections.wait()).await;
        Admission { _kept: Some(permit), ..Admission::default() }
    }

    pub async fn admit_here(&self, task: &ResolvedTask, context: &RunContext) -> Admission {
        let origin = context.origin.as_ref();
        let is_awaited = origin.is_some_and(|it| it.route == Route::Served && !it.is_background);
        let mut needs = Needs {
            siblings: None,
            reader: context.parent_agent().filter(|_| is_awaited).cloned(),
            runners: self.runners.clone(),
            runner_count: self.levels_below(task, context).saturating_add(1).min(self.runner_count),
            reserved_runner: origin.map(|origin| origin.parent.queues.reserved_runner.clone()),
        };
        let mut as_subagent = None;
        if task.work.is_goal() {
            let lent = context.ledger.as_ref().map(|ledger| &ledger.lent_permit);
            as_subagent = Some(first_of(wait_if_any(lent), self.subagents.wait()).await);
        } else {
            needs.siblings = origin.and_then(queue_of_siblings).cloned();
        }
        let admission =
            Admission { _kept: as_subagent, needs: Some(needs), ..Admission::default() };
        admission.wait_for_attempt().await;
        admission
    }

    /// How long a chain of tasks, each waiting for the next, can hang from this one.
    fn levels_below(&self, task: &ResolvedTask, context: &RunContext) -> u32 {
        if task.grants.allow_tool.is_empty() && !task.work.is_goal() {
            return 0;
        }
        let of_run = 1;
        let of_named_tool = u32::from(self.has_named_tools);
        context.depth().spawns_left(self.max_depth).saturating_add(of_run + of_named_tool)
    }
}

/// A task's own calls of named tools may all run at once, so those join no such queue.
fn queue_of_siblings(origin: &Origin) -> Option<&Queue> {
    let queues = &origin.parent.queues;
    if origin.route == Route::NamedTool && !origin.depth().is_nested_named_tool() {
        None
    } else if origin.is_background {
        Some(&queues.background)
    } else {
        Some(&queues.foreground)
    }
}

async fn wait_if_any(queue: Option<&Queue>) -> Permit {
    match queue {
        Some(queue) => queue.wait().await,
        None => std::future::pending().await,
    }
}

async fn first_of(
    preferred: impl Future<Output = Permit>,
    other: impl Future<Output = Permit>,
) -> Permit {
    tokio::select! {
        biased;
        permit = preferred => permit,
        permit = other => permit,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::features::ledger::Ledger;

    /// `None` if the task would have to wait.
    fn admit(scheduler: &Scheduler, task: Value, context: &RunContext) -> Option<Admission> {
        scheduler.admit_here(&ResolvedTask::of_json(task), context).now_or_never()
    }

    #[test]
    fn a_task_waits_until_a_runner_is_free() {
        let scheduler = Scheduler::new(1, 1, 1, false);
        let script = || admit(&scheduler, json!({"code": ""}), &RunContext::default());
        let first = script();
        assert!(first.is_some() && script().is_none());
        drop(first);
        assert!(script().is_some());
    }

    #[tokio::test]
    async fn a_task_that_waits_to_retry_lets_another_run() {
        let scheduler = Scheduler::new(1, 1, 1, false);
        let script = || admit(&scheduler, json!({"code": ""}), &RunContext::default());
        let first = script().unwrap();
        assert!(first.pause(Duration::from_secs(60)).now_or_never().is_none());
        assert!(script().is_some());
        first.pause(Duration::ZERO).await;
        assert!(script().is_none());
    }

    #[test]
    fn a_task_with_tools_reserves_runners_for_its_children() {
        let scheduler = Scheduler::new(1, 4, 1, false);
        let admit = |task| admit(&scheduler, task, &RunContext::default());
        let parent = admit(json!({"code": "", "allow_tool": ["*"]}));
        let script = admit(json!({"code": ""}));
        assert!(parent.is_some() && script.is_some() && admit(json!({"code": ""})).is_none());
    }

    #[test]
    fn a_subagent_lends_its_permit_to_one_child() {
        let scheduler = Scheduler::new(1, 100, 1, false);
        let goal = json!({"goal": "a", "model": "a/b"});
        let parent = admit(&scheduler, goal.clone(), &RunContext::default());
        assert!(
            parent.is_some() && admit(&scheduler, goal.clone(), &RunContext::default()).is_none()
        );

        let ledger = Ledger::open(&ResolvedTask::of_json(goal.clone()).goal_options, None);
        let of_child = RunContext { ledger: Some(Arc::new(ledger)), ..RunContext::default() };
        let child = admit(&scheduler, goal.clone(), &of_child);
        assert!(child.is_some() && admit(&scheduler, goal, &of_child).is_none());
    }
}
