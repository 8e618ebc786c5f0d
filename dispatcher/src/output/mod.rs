//! Making sense of what a script prints, in constant memory.

mod cause;
mod colour;
mod document;
mod excerpt;
mod lines;
mod result;
mod router;
mod shape;
mod spool;

pub use cause::{Complaint, NO_DATABASE, NO_REPOSITORY, READ_ONLY_DATABASE, Stderr, StderrScanner};
pub use colour::plain_text;
pub use document::Document;
pub use excerpt::Excerpt;
pub use result::{Finding, ResultScanner, Stdout};
pub use router::{Routed, Router};
pub use spool::{Overflow, Spool};
