//! Batches: many tasks as one piece of work. They come from [`source`]s or from a client's
//! [`session`], run as a [`batch`], and may be kept on record as a [`job`] or for [`resume`].

pub mod batch;
pub mod hosts;
pub mod item;
pub mod job;
pub mod resume;
pub mod session;
pub mod shard;
pub mod source;
