//! Reading outcome lines back.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::text::{Stdin, read_line};
use crate::{Outcome, Status};

/// The outcomes in a file, or on stdin for `-`, each with the file's time. A line that is not an
/// outcome becomes an `unknown` one, so that a damaged file never reads as healthy.
pub fn read_outcomes(path: &Path) -> Result<impl Iterator<Item = (Outcome, SystemTime)> + use<>> {
    let (name, mut reader, at): (_, Box<dyn BufRead>, _) = if path == Path::new("-") {
        ("stdin".to_owned(), Box::new(BufReader::new(Stdin)), SystemTime::now())
    } else {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let modified = file.metadata()?.modified()?;
        (path.display().to_string(), Box::new(BufReader::new(file)), modified)
    };
    let mut has_failed = false;
    let lines = std::iter::from_fn(move || {
        let line = (!has_failed).then(|| read_line(&mut reader).transpose())??;
        has_failed = line.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::InvalidData);
        Some(line)
    });
    let lines = (1u64..).zip(lines).filter(|(_, line)| !line.as_ref().is_ok_and(String::is_empty));
    Ok(lines.map(move |(number, line)| {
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
