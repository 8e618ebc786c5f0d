//! Reading outcome lines back.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::batches::shard::Heading;
use crate::core::finish::{Failure, OutputOptions};
use crate::core::outcome::{Outcome, Status};
use crate::core::text;
use crate::resources::stdin::Stdin;

/// A line that a batch printed.
pub enum Line {
    /// With the time of its file.
    Outcome(Box<Outcome>, SystemTime),
    /// The start of a share.
    Heading(Heading),
}

/// The lines of a file, or on stdin for `-`. A line that is not an
/// outcome becomes an `unknown` one, so that a damaged file never reads as healthy.
pub fn read_lines(path: &Path) -> Result<impl Iterator<Item = Line> + use<>> {
    let (name, reader, at): (_, Box<dyn BufRead>, _) = if path == Path::new("-") {
        ("stdin".to_owned(), Box::new(BufReader::new(Stdin)), SystemTime::now())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let modified = file.metadata()?.modified()?;
        (path.display().to_string(), Box::new(BufReader::new(file)), modified)
    };
    // The `json` format is the same lines, between brackets and with commas.
    let mut lines = text::lines(reader)
        .filter(|(_, line)| !matches!(line.as_deref(), Ok("[" | "]")))
        .peekable();
    // An empty file is what a batch leaves that was killed early.
    let is_empty = lines.peek().is_none() && name != "stdin";
    let lines = lines.chain(is_empty.then(|| (1, Err(io::Error::other("the file is empty")))));
    Ok(lines.map(move |(number, line)| {
        let read = line.and_then(|line| {
            let line = line.trim_end_matches(',');
            let outcome = serde_json::from_str(line).map(|outcome| Line::Outcome(outcome, at));
            Ok(outcome
                .or_else(|why| serde_json::from_str(line).map(Line::Heading).map_err(|_| why))?)
        });
        let damaged = |why| {
            let failure = Failure::new(Status::Unknown, format!("not an outcome: {why}"));
            failure.into_outcome(&format!("{name}:{number}"), OutputOptions::default())
        };
        read.unwrap_or_else(|why| Line::Outcome(damaged(why).into(), at))
    }))
}
