//! All that a task waits for before it starts: its host, its place, its turn and a runner.

use anyhow::Result;
use tokio::sync::SemaphorePermit;

use super::Dispatcher;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::engine::config::Config;
use crate::features::agent;
use crate::resources::plan::Origin;
use tokio_util::sync::CancellationToken;

impl Dispatcher {
    /// `beginning` runs once the task has its host or its place among the model subagents.
    pub(crate) async fn run_after(
        &self,
        beginning: impl Future<Output = Result<()>>,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let alone = task.cancel.take();
        let either = alone.as_ref().map(CancellationToken::child_token);
        let forwarding = async {
            if let Some(either) = &either {
                cancel.cancelled().await;
                either.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = forwarding => never,
            outcome = self.queue_and_run(beginning, task, either.as_ref().unwrap_or(cancel)) => outcome,
        }
    }

    async fn queue_and_run(
        &self,
        beginning: impl Future<Output = Result<()>>,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let machine = task.host.take();
        // Here and below, what is boxed keeps the future of a script small.
        let queueing = async {
            match (&machine, &task.goal) {
                (Some(machine), _) => Box::pin(machine.turn(self)).await,
                (None, Some(_)) => agent::place(&task, &self.0.agent_places).await,
                (None, None) => None,
            }
        };
        let Some(_place) = cancel.run_until_cancelled(queueing).await else {
            return Outcome::cancelled_before_start(&task.name());
        };
        if let Err(why) = beginning.await {
            return Outcome::because(&task.name(), Status::NotStarted, why);
        }
        match (&machine, &task.goal) {
            (Some(machine), _) => Box::pin(machine.run(self, task, cancel)).await,
            (None, Some(_)) => Box::pin(agent::run(self, task, cancel)).await,
            (None, None) => self.run_attempts(task, cancel).await,
        }
    }

    /// How long a chain of tasks, each waiting for the next, can hang from this one.
    pub(super) fn levels_below(&self, task: &Task) -> u32 {
        let Config { max_depth, tools, .. } = &self.0.config;
        let spawns = max_depth.saturating_sub(task.origin.as_ref().map_or(0, Origin::depth));
        // One level for `run`, and one for a named tool.
        if task.allow_tool.is_empty() && task.goal.is_none() {
            0
        } else {
            spawns + 1 + u32::from(!tools.is_empty())
        }
    }

    /// Waits for the task's turn among its parent's children, and then for room in the pool.
    pub(super) async fn room<'a>(
        &'a self,
        origin: Option<&'a Origin>,
        is_goal: bool,
        spare: u32,
    ) -> Result<[Option<SemaphorePermit<'a>>; 2]> {
        let Some(origin @ Origin { parent, .. }) = origin else {
            return Ok([None, Some(self.0.pool.room(spare).await?)]);
        };
        // A task's own calls of named tools may all run at once, and goals have their own queue.
        let takes_turns = !is_goal && (origin.is_bound() || origin.tool_depth() > 1);
        let turns = if origin.is_background { &parent.background_turns } else { &parent.turns };
        let turn = if takes_turns { Some(turns.acquire().await?) } else { None };
        tokio::select! {
            biased;
            room = self.0.pool.room(spare) => Ok([turn, Some(room?)]),
            room = parent.spare.acquire() => Ok([turn, Some(room?)]),
        }
    }
}
