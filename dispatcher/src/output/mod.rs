//! Making sense of what a script prints, in constant memory.

mod cause;
mod colour;
mod document;
mod lines;
mod result;
mod shape;

pub use cause::{Complaint, Stderr, StderrScanner};
pub use document::Document;
pub use result::{Finding, ResultScanner, Stdout};
