//! Reading outcome lines back.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::text::{self, Stdin};
use crate::{Outcome, Status};

/// The outcomes in a file, or on stdin for `-`, each with the file's time. A line that is not an
/// outcome becomes an `unknown` one, so that a damaged file never reads as healthy.
pub fn read_outcomes(path: &Path) -> Result<impl Iterator<Item = (Outcome, SystemTime)> + use<>> {
    let (name, reader, at): (_, Box<dyn BufRead>, _) = if path == Path::new("-") {
        ("stdin".to_owned(), Box::new(BufReader::new(Stdin)), SystemTime::now())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let modified = file.metadata()?.modified()?;
        (path.display().to_string(), Box::new(BufReader::new(file)), modified)
    };
    Ok(text::lines(reader).map(move |(number, line)| {
        let outcome =
            line.and_then(|line| Ok(serde_json::from_str(&line)?)).unwrap_or_else(|why| {
                Outcome::because(
                    &format!("{name}:{number}"),
                    Status::Unknown,
                    format!("not an outcome: {why}"),
                )
            });
        (outcome, at)
    }))
}
