//! Features.

pub mod agent;
pub mod remote;
pub mod tools;
