//! The engine: one task in, one outcome out.
//!
//! Every task takes the same steps, in [`dispatcher`]: it is resolved, admitted by the
//! [`scheduler`], recorded as started, executed, and finished. It is executed as a script by
//! [`local`], as a goal by [`goal`], or on another host.

pub mod config;
pub mod dispatcher;
mod goal;
mod local;
mod retry;
mod scheduler;
