//! Model subagents: tasks with a goal.
//!
//! ```text
//! dispatcher: keys, budget, evidence ── runner ── process: the conversation
//! ```
//!
//! A subagent is one more script, with the same sandbox, limits and clean-up. It is this binary, and
//! it reaches the model and its tools by the calls that any script makes. So it never holds a key,
//! and all that it does is written into a ledger that it cannot change.

mod backend;
mod calls;
mod instructions;
mod messages;
mod model;
pub mod process;
mod programs;
mod transcript;

pub use backend::Backend;
pub use calls::SubagentCalls;
pub use instructions::input_for;
