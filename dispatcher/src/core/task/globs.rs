//! The globs of `ignore_denied`.

use std::path::Path;

use globset::{Glob, GlobBuilder};

/// The library fails on globs that are too large to compile.
const MAX_PATTERN_BYTES: usize = 1000;
const MAX_PATTERNS: usize = 200;
/// The words that begin an entry of `refused`, which people paste whole.
const VERBS: [&str; 6] = ["read", "write", "execute", "connect", "resolve", "call"];

/// As in a shell, `*` does not match a `/`.
pub fn parse(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).build()
}

/// Finds what is wrong with the patterns of a task.
pub(super) fn check(patterns: &[String]) -> Result<(), String> {
    if patterns.len() > MAX_PATTERNS || patterns.iter().any(|one| one.len() > MAX_PATTERN_BYTES) {
        return Err(format!(
            "`ignore_denied` takes up to {MAX_PATTERNS} globs of up to {MAX_PATTERN_BYTES} bytes"
        ));
    }
    for pattern in patterns {
        if let Some(mistake) = mistake_in(pattern) {
            return Err(format!("`ignore_denied`: `{pattern}` {mistake}"));
        }
        parse(pattern).map_err(|why| format!("`ignore_denied`: {why}"))?;
    }
    Ok(())
}

/// Why a well-formed glob is surely not what was meant.
fn mistake_in(pattern: &str) -> Option<&'static str> {
    if pattern.trim().is_empty() {
        Some("is empty")
    } else if pattern.starts_with('$') {
        Some("begins with a variable; give a path, or ~ for your home")
    } else if pattern.split_once(' ').is_some_and(|(word, _)| VERBS.contains(&word)) {
        Some("is an entry of `refused`; leave out its first word")
    } else {
        None
    }
}

/// Makes a pattern absolute if it is a path: `~` is the caller's home, and a relative path begins
/// at `start`. A pattern without a `/` is a name, and stays as it is.
pub fn anchored(pattern: &str, start: &Path) -> String {
    if mistake_in(pattern).is_some() {
        return pattern.to_owned();
    }
    let path = Path::new(pattern);
    let below = |directory: &Path, rest: &Path| {
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        Path::new(&globset::escape(&directory.to_string_lossy())).join(rest)
    };
    let whole = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => below(&home, rest),
        _ if !pattern.contains('/') || path.starts_with("**") => path.to_owned(),
        _ => below(start, path),
    };
    // This drops each `.`, and a final `/`.
    whole.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}
