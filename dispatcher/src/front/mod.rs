//! The library's front ends. Each reads one protocol or writes one format, and decides nothing: a
//! program that uses the layers below has the same protection without them.

pub mod doctor;
pub mod mcp;
pub mod remote;
pub mod report;
pub mod serve;
