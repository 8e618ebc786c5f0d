//! Running a task on this machine: each attempt is planned, observed and judged.

use anyhow::{Result, bail};
use subagent_runner::protocol::Warmth;
use subagent_runner::sandbox::Rules;

use super::{Dispatcher, Shared};
use crate::attempt::{Attempt, Observation};
use crate::core::outcome::{Health, Outcome, Status};
use crate::core::task::{Adapter, Task};
use crate::core::verdict;
use crate::features::tools::Caller;
use crate::resources::plan::Plan;
use crate::resources::pool::Slot;
use crate::resources::store::Log;
use tokio_util::sync::CancellationToken;

impl Dispatcher {
    pub(crate) async fn run_attempts(&self, task: Task, cancel: &CancellationToken) -> Outcome {
        let (mut outcome, log) = self.run_for_log(task, cancel).await;
        if let Some(log) = log {
            outcome.log = self.keep(&outcome.id, &log).await;
        }
        outcome
    }

    /// Makes all the attempts, and returns the last one's log without keeping it.
    pub(crate) async fn run_for_log(
        &self,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> (Outcome, Option<Log>) {
        let (id, retries) = (task.name(), task.retries.unwrap_or(0));
        let delay = task.retry_delay();
        let mut attempts = 0u32;
        let (mut outcome, log) = loop {
            let again = (attempts < retries).then(|| task.clone());
            attempts = attempts.saturating_add(1);
            let (outcome, log) = match self.attempt(&id, task, cancel).await {
                Ok(Some(judged)) => judged,
                Ok(None) => (Outcome::cancelled_before_start(&id), None),
                Err(error) => (Outcome::because(&id, Status::NotStarted, error), None),
            };
            let Some(again) = again.filter(|_| is_worth_retrying(&outcome)) else {
                break (outcome, log);
            };
            if cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                let why =
                    format!("cancelled before its next attempt; the last was {}", outcome.health());
                let partial = outcome.result.or(outcome.partial);
                break (
                    Outcome {
                        partial,
                        ms: outcome.ms,
                        ..Outcome::because(&id, Status::Cancelled, why)
                    },
                    log,
                );
            }
            task = again;
        };
        outcome.attempts = (retries > 0).then_some(attempts);
        tracing::debug!(id, status = %outcome.status, ms = outcome.ms, "task ended");
        (outcome, log)
    }

    /// `None` if it was cancelled before it started.
    async fn attempt(
        &self,
        id: &str,
        task: Task,
        cancel: &CancellationToken,
    ) -> Result<Option<(Outcome, Option<Log>)>> {
        let Shared { config, pool, .. } = &*self.0;
        let (origin, spare) = (task.origin.clone(), self.levels_below(&task));
        let Some(room) = cancel
            .run_until_cancelled(self.room(origin.as_ref(), task.goal.is_some(), spare))
            .await
        else {
            return Ok(None);
        };
        let (_room, mut slot) = (room?, pool.take()?);
        let outcome = async {
            let Some(plan) = cancel.run_until_cancelled(self.plan(task)).await.transpose()? else {
                return Ok(None);
            };
            let seen = self.observe(&mut slot, &plan, cancel).await?;
            plan.record_use_of_files(&seen.end);
            let (mut outcome, streams) = verdict::judge(id, &plan, seen, config);
            let transcript = plan.desk.as_ref().map(|desk| desk.amend(&mut outcome, &plan.mask));
            let is_kept = config.keep_logs || outcome.status != Status::Ok || transcript.is_some();
            let is_json = plan.task.adapter.unwrap_or_default() == Adapter::Json;
            let log =
                streams.filter(|_| is_kept).map(|streams| Log::new(streams, &plan.mask, is_json));
            Ok(Some((
                outcome,
                log.map(|log| Log { stdout: transcript.unwrap_or(log.stdout), ..log }),
            )))
        }
        .await;
        pool.give_back(slot).await;
        outcome
    }

    fn warmth(&self, slot: &mut Slot, plan: &Plan) -> Option<Warmth> {
        let Shared { config, planner, pool, .. } = &*self.0;
        if slot.is_new() || !plan.may_start_warm() || config.keep_warm.is_zero() {
            return None;
        }
        plan.warmth(planner.warm_server()?, slot.keep_warm(&pool.warm_places)?, config.keep_warm)
    }

    /// Runs the task on `slot`, or on another if its runner died while it was idle.
    async fn observe(
        &self,
        slot: &mut Slot,
        plan: &Plan,
        cancel: &CancellationToken,
    ) -> Result<Observation> {
        loop {
            let was_new = slot.is_new();
            match slot.prepare(plan, self.0.planner.library()) {
                Ok(mut launch) => {
                    launch.warmth = self.warmth(slot, plan);
                    let rules =
                        slot.rules().filter(|_| plan.sandbox.is_some() && !plan.tools.is_empty());
                    let rules = rules.map(Rules::try_clone).transpose()?;
                    let caller = Caller::new(self, plan, slot.directory().to_owned(), rules);
                    let seen = match Attempt::start(slot, launch, &caller).await? {
                        Ok(attempt) => Some(attempt.watch(slot, cancel.cancelled()).await),
                        Err(error) if was_new => bail!("the runner did not start: {error}"),
                        Err(_) => None,
                    };
                    // A file tool or a child that outlasted it may have written in its TMPDIR
                    // after that was emptied.
                    if caller.close().await {
                        slot.retire();
                    }
                    if let Some(seen) = seen {
                        return Ok(seen);
                    }
                }
                Err(error) if was_new || slot.is_alive() => return Err(error),
                Err(_) => {}
            }
            let dead = std::mem::replace(slot, self.0.pool.take()?);
            self.0.pool.give_back(dead).await;
        }
    }
}

fn is_worth_retrying(outcome: &Outcome) -> bool {
    match outcome.status {
        Status::Failed | Status::Timeout | Status::Stalled => true,
        Status::Ok => outcome.health() != Health::Healthy,
        _ => false,
    }
}
