//! Making sense of what a script prints, in constant memory.

mod cause;
mod colour;
mod excerpt;
mod lines;
mod result;
mod router;
mod shape;
mod spool;

pub use cause::{Stderr, StderrScanner};
pub use colour::plain_text;
pub use excerpt::Excerpt;
pub use result::{Finding, ResultScanner, Stdout};
pub use router::{Routed, Router};
pub use spool::{Overflow, Spool};
