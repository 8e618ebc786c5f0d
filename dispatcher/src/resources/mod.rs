//! Resources: what a task needs of this machine. The planner looks things up, the pool keeps runner
//! processes, and the store keeps what outlasts a dispatcher. None of them knows how a task is run.

pub mod blocking;
pub mod pause;
pub mod plan;
pub mod pool;
pub mod queue;
pub mod secrets;
pub mod stdin;
pub mod store;
pub mod threads;
pub mod web;
