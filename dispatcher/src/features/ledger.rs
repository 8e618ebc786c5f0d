//! What a model subagent has spent and done. The entries of its descendants go in its ledger too.

use std::sync::{Arc, Mutex};

use subagent_runner::lock;

use crate::core::budget::{Budget, Exhausted, Usage};
use crate::core::evidence::{Evidence, List};
use crate::core::mask::Mask;
use crate::core::task::GoalOptions;
use crate::resources::queue::Queue;

/// The budget and the record of one model subagent.
pub struct Ledger {
    /// The ledger of the subagent that this one works for.
    above: Option<Arc<Ledger>>,
    budget: Budget,
    usage: Mutex<Usage>,
    evidence: Mutex<Evidence>,
    /// One permit that a child may use instead of a `--max-agents` permit. Without it, parents that
    /// held every permit would wait for their children for ever.
    pub lent_permit: Queue,
}

impl Ledger {
    pub fn open(options: &GoalOptions, above: Option<Arc<Self>>) -> Self {
        let budget = Budget {
            max_turns: options.max_turns.get(),
            max_tokens: options.max_tokens.map_or(u64::MAX, |tokens| tokens.get()),
        };
        Self {
            above,
            budget,
            usage: Mutex::default(),
            evidence: Mutex::default(),
            lent_permit: Queue::new(1),
        }
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |ledger| ledger.above.as_deref())
    }

    /// Counts a turn that is about to be taken, if every budget has room for it. Returns the
    /// tokens that are left.
    pub fn begin_turn(&self) -> Result<u64, Exhausted> {
        // All are locked at once, from child to parent, so two siblings cannot take the last turn.
        let mut locked: Vec<_> = self.lineage().map(|one| (one.budget, lock(&one.usage))).collect();
        let mut tokens_left = u64::MAX;
        for (budget, usage) in &locked {
            tokens_left = tokens_left.min(budget.tokens_for_next_turn(usage)?);
        }
        for (_, usage) in &mut locked {
            usage.turns += 1;
        }
        Ok(tokens_left)
    }

    /// Counts what has been spent, even if that was too much.
    pub fn spend(&self, spent: Usage) -> Result<(), Exhausted> {
        let mut verdict = Ok(());
        for ledger in self.lineage() {
            let mut usage = lock(&ledger.usage);
            usage.add(spent);
            verdict = verdict.and(ledger.budget.check(&usage));
        }
        verdict
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    pub fn evidence(&self) -> Evidence {
        lock(&self.evidence).clone()
    }
}

/// Writes one task's entries, with that task's secrets masked. For a task that works for no model
/// subagent, it does nothing.
#[derive(Clone)]
pub struct EvidenceWriter {
    pub ledger: Option<Arc<Ledger>>,
    pub mask: Mask,
}

impl EvidenceWriter {
    pub fn is_active(&self) -> bool {
        self.ledger.is_some()
    }

    pub fn change(&self, change: impl Fn(&mut Evidence)) {
        for ledger in self.ledger.iter().flat_map(|ledger| ledger.lineage()) {
            change(&mut lock(&ledger.evidence));
        }
    }

    pub fn add(&self, list: List, entry: &str) {
        self.change(|evidence| evidence.add(list, &self.mask.text(entry)));
    }

    pub fn mark_incomplete(&self, list: List) {
        self.change(|evidence| evidence.mark_incomplete(list));
    }

    /// Call it as the call begins, so that one which is cut off is on record too.
    pub fn count_call(&self, tool: &str) {
        self.change(|evidence| evidence.count_call(&self.mask.text(tool)));
    }

    pub fn count_failure(&self, tool: &str) {
        self.change(|evidence| evidence.count_failure(&self.mask.text(tool)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::task::ResolvedTask;

    fn ledger(max_turns: u64, max_tokens: u64, above: Option<&Arc<Ledger>>) -> Arc<Ledger> {
        let task = json!({"code": "", "max_turns": max_turns, "max_tokens": max_tokens});
        Arc::new(Ledger::open(&ResolvedTask::of_json(task).goal_options, above.cloned()))
    }

    #[test]
    fn siblings_share_their_parents_turns() {
        let parent = ledger(2, 100, None);
        let [first, second] = [(); 2].map(|()| ledger(2, 100, Some(&parent)));
        assert!(first.begin_turn().is_ok() && second.begin_turn().is_ok());
        assert_eq!(first.begin_turn(), Err(Exhausted::Turns(2)));
        assert_eq!((parent.usage().turns, first.usage().turns), (2, 1));
    }

    #[test]
    fn a_turn_gets_the_fewest_tokens_that_any_budget_has_left() {
        let parent = ledger(9, 100, None);
        let child = ledger(9, 50, Some(&parent));
        assert_eq!(parent.spend(Usage::of_tokens(70, 0, None)), Ok(()));
        assert_eq!(child.begin_turn(), Ok(30));
        assert_eq!(child.spend(Usage::of_tokens(40, 0, None)), Err(Exhausted::Tokens(100)));
        assert_eq!(parent.usage().tokens, 110);
    }
}
