//! What a model subagent has spent, and whether that is within its budget.

use std::fmt;

use serde::{Deserialize, Serialize};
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

impl Usage {
    pub(crate) fn of_tokens(input_tokens: u64, output_tokens: u64, cost: Option<f64>) -> Self {
        let tokens = input_tokens.saturating_add(output_tokens);
        Self { turns: 0, tokens, input_tokens, output_tokens, cost }
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.turns = self.turns.saturating_add(more.turns);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.tokens = self.input_tokens.saturating_add(self.output_tokens);
        if let Some(cost) = more.cost {
            // Rounding keeps the errors of binary fractions out of the outcome.
            self.cost = Some(((self.cost.unwrap_or(0.0) + cost) * 1e8).round() / 1e8);
        }
    }
}

/// The most that one subagent may spend, with all that it delegates.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub max_turns: u64,
    pub max_tokens: u64,
}

/// A budget that has run out, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exhausted {
    Turns(u64),
    Tokens(u64),
    Calls(u64),
}

impl Budget {
    /// Checks what has been spent already.
    pub fn check(&self, spent: &Usage) -> Result<(), Exhausted> {
        if spent.turns > self.max_turns {
            Err(Exhausted::Turns(self.max_turns))
        } else if spent.tokens > self.max_tokens {
            Err(Exhausted::Tokens(self.max_tokens))
        } else {
            Ok(())
        }
    }

    /// The tokens that another turn may use, if there is room for one.
    pub fn tokens_for_next_turn(&self, spent: &Usage) -> Result<u64, Exhausted> {
        let turns = spent.turns.saturating_add(1);
        self.check(&Usage { turns, tokens: spent.tokens.saturating_add(1), ..*spent })?;
        Ok(self.max_tokens - spent.tokens)
    }
}

impl Exhausted {
    pub fn limit(self) -> Limit {
        match self {
            Self::Turns(_) => Limit::MaxTurns,
            Self::Tokens(_) => Limit::MaxTokens,
            Self::Calls(_) => Limit::MaxCalls,
        }
    }
}

impl fmt::Display for Exhausted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, unit) = match *self {
            Self::Turns(size) => (size, "turn"),
            Self::Tokens(size) => (size, "token"),
            Self::Calls(size) => (size, "tool call"),
        };
        write!(out, "the budget of {size} {unit}{} ran out", if size == 1 { "" } else { "s" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Budget = Budget { max_turns: 2, max_tokens: 100 };

    fn spent(turns: u64, tokens: u64) -> Usage {
        Usage { turns, ..Usage::of_tokens(tokens, 0, None) }
    }

    #[test]
    fn a_budget_may_be_used_up_but_not_passed() {
        assert_eq!(BUDGET.check(&spent(2, 100)), Ok(()));
        assert_eq!(BUDGET.check(&spent(3, 100)), Err(Exhausted::Turns(2)));
        assert_eq!(BUDGET.check(&spent(2, 101)), Err(Exhausted::Tokens(100)));
    }

    #[test]
    fn another_turn_needs_a_turn_and_a_token() {
        assert_eq!(BUDGET.tokens_for_next_turn(&spent(1, 99)), Ok(1));
        assert_eq!(BUDGET.tokens_for_next_turn(&spent(2, 0)), Err(Exhausted::Turns(2)));
        assert_eq!(BUDGET.tokens_for_next_turn(&spent(0, 100)), Err(Exhausted::Tokens(100)));
    }

    #[test]
    fn usage_adds_up_without_overflow_or_rounding_errors() {
        let mut usage = Usage::of_tokens(u64::MAX, 1, Some(0.1));
        usage.add(Usage::of_tokens(1, 2, Some(0.2)));
        usage.add(Usage::of_tokens(0, 0, None));
        assert_eq!((usage.tokens, usage.output_tokens, usage.cost), (u64::MAX, 3, Some(0.3)));
    }
}
