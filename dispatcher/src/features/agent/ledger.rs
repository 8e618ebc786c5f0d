//! What a subagent has spent and done. Its descendants' entries go in its ledger too.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::Evidence;
use crate::core::outcome::Outcome;
use crate::core::task::Task;
use subagent_runner::lock;
use subagent_runner::protocol::Limit;

/// What a model subagent used, with all that it delegated.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Requests to the model, retries aside.
    pub turns: u64,
    /// The sum of the next two.
    pub tokens: u64,
    /// Tokens sent, cached ones included.
    pub input_tokens: u64,
    /// Tokens received, reasoning included.
    pub output_tokens: u64,
    /// In US dollars, where the provider gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

/// The budget and the record of one model subagent.
#[derive(Debug)]
pub struct Ledger {
    above: Option<Arc<Ledger>>,
    max_turns: u64,
    max_tokens: u64,
    usage: Mutex<Usage>,
    evidence: Mutex<Evidence>,
    /// Its own place among the subagents, which it lends to one child while it waits for that.
    pub(super) place: Arc<Semaphore>,
}

/// A budget that has run out, and its size.
pub type Overdraft = (Limit, u64);

impl Usage {
    pub(super) fn of_tokens(input_tokens: u64, output_tokens: u64, cost: Option<f64>) -> Self {
        let tokens = input_tokens.saturating_add(output_tokens);
        Self { turns: 0, tokens, input_tokens, output_tokens, cost }
    }

    fn add(&mut self, more: Self) {
        let cost = [self.cost, more.cost].into_iter().flatten().reduce(|a, b| a + b);
        *self = Self {
            turns: self.turns.saturating_add(more.turns),
            ..Self::of_tokens(
                self.input_tokens.saturating_add(more.input_tokens),
                self.output_tokens.saturating_add(more.output_tokens),
                cost.map(|dollars| (dollars * 1e8).round() / 1e8),
            )
        };
    }
}

impl Ledger {
    /// Below the ledger of the subagent that `task` works for, if there is one.
    pub(super) fn open(task: &Task) -> Arc<Self> {
        let (above, max_turns, max_tokens) =
            (task.ledger.clone(), task.max_turns(), task.max_tokens());
        let (place, (usage, evidence)) = (Semaphore::new(1).into(), Default::default());
        Arc::new(Self { above, max_turns, max_tokens, usage, evidence, place })
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |ledger| ledger.above.as_deref())
    }

    /// Counts a turn that is about to be taken, if every budget has room for it. Returns the
    /// tokens that are left.
    pub(super) fn begin_turn(&self) -> Result<u64, Overdraft> {
        // Always locked from child to parent, so siblings cannot both take the last turn.
        let mut all: Vec<_> = self.lineage().map(|ledger| (ledger, lock(&ledger.usage))).collect();
        all.iter().try_for_each(|(ledger, usage)| {
            ledger.check(usage.turns + 1, usage.tokens.saturating_add(1))
        })?;
        all.iter_mut().for_each(|(_, usage)| usage.turns += 1);
        Ok(all
            .iter()
            .map(|(ledger, usage)| ledger.max_tokens - usage.tokens)
            .min()
            .unwrap_or(u64::MAX))
    }

    /// Counts what has been spent, even if that was too much.
    pub(super) fn spend(&self, spent: Usage) -> Result<(), Overdraft> {
        let mut verdict = Ok(());
        for ledger in self.lineage() {
            let mut usage = lock(&ledger.usage);
            usage.add(spent);
            verdict = verdict.and(ledger.check(usage.turns, usage.tokens));
        }
        verdict
    }

    fn check(&self, turns: u64, tokens: u64) -> Result<(), Overdraft> {
        if turns > self.max_turns {
            Err((Limit::MaxTurns, self.max_turns))
        } else if tokens > self.max_tokens {
            Err((Limit::MaxTokens, self.max_tokens))
        } else {
            Ok(())
        }
    }

    pub(crate) fn record(&self, entry: impl Fn(&mut Evidence)) {
        self.lineage().for_each(|ledger| entry(&mut lock(&ledger.evidence)));
    }

    pub(super) fn sign(&self, outcome: &mut Outcome) {
        outcome.usage = Some(Box::new(*lock(&self.usage)));
        outcome.evidence = Some(Box::new(lock(&self.evidence).clone()));
    }
}
