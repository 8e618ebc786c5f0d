//! The calls that only a subagent's process can make. No tool can have one of these names, since
//! they have a colon.

use serde::{Deserialize, Serialize};

use crate::core::budget::Usage;

/// Sends the conversation so far to the model.
pub const ASK: &str = "goal:ask";
/// Offers a final answer, and gets the result that it makes.
pub const ANSWER: &str = "goal:answer";
/// Passes on a [`Report`].
pub const REPORT: &str = "goal:report";

/// What an agent program has done, as the subagent's process has understood its output.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Printed(String),
    Said(String),
    Called(String),
    Spent(Usage),
    OutOfTurns,
    Failed(String),
}
