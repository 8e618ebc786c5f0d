//! The tools that a script can call: which are built in, what they take, who may call them, and how
//! a call fails.

mod built_in;
mod error;
mod granted;
mod nesting;
pub mod params;
mod schema;

pub use built_in::{BuiltIn, Description, check_name, describe_delegation, no_such_tool};
pub use error::{ErrorCode, ToolError};
pub use granted::{GrantedTools, KnownTools};
pub use nesting::{Depth, Route};
pub use schema::schema_of;

use crate::core::json::Json;

/// The most bytes in a call, and in a reply.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// How a call ends.
pub type Answer = Result<Json, ToolError>;
