//! Features: what a task can do besides running a script here. It can call tools, be a model with a
//! goal, or run on another host.
//!
//! A feature that starts another task does not know the engine. It is given a
//! [`context::RunTask`].

pub mod agent;
pub mod context;
pub mod ledger;
pub mod mcp_servers;
pub mod parent_agent;
pub mod remote;
pub mod tools;
