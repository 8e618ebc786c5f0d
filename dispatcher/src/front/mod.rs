//! The front ends.

pub mod doctor;
pub mod mcp;
pub mod report;
pub mod serve;
