//! Resources.

pub mod plan;
pub mod pool;
pub mod store;
pub mod web;
