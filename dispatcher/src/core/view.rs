//! How a command asks for its outcomes to be printed.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

/// A way of writing outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// A line of JSON for each outcome
    Jsonl,
    /// For people
    Table,
    /// One array
    Json,
    /// JUnit XML, for CI
    Junit,
    /// The Test Anything Protocol
    Tap,
    /// The output of one monitoring plugin
    Nagios,
    /// A textfile for the node exporter
    Prometheus,
}

/// What goes to stdout. A background job stores it as JSON, so its fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(about = None, long_about = None, next_help_heading = "Output")]
pub struct View {
    /// Format of stdout [default: jsonl, or table for a batch on a terminal]
    #[arg(long, ignore_case = true, hide_possible_values = false)]
    pub format: Option<Format>,
    /// Print the bare result, or the error on stderr
    #[arg(long, conflicts_with = "format")]
    pub raw: bool,
    /// Leave healthy outcomes off stdout, and print nothing if all are
    #[arg(long)]
    pub only_problems: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_is_stored_as_it_always_was() {
        let view = View { format: Some(Format::Junit), raw: false, only_problems: true };
        let stored = r#"{"format":"junit","raw":false,"only_problems":true}"#;
        assert_eq!(serde_json::to_string(&view).unwrap(), stored);
        assert_eq!(serde_json::from_str::<View>(stored).unwrap(), view);
    }
}
