//! Batches.

pub mod batch;
pub mod session;
pub mod shard;
pub mod source;
