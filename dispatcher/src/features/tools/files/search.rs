//! `search`: a regular expression over a file or a tree, with ripgrep's engine.
//!
//! Unlike ripgrep it skips nothing but `.git`: logs are often ignored, hidden or partly binary, and
//! a search that passed them by would answer "no errors".

use std::io;
use std::path::{Path, PathBuf};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{SearcherBuilder, sinks};
use ignore::overrides::OverrideBuilder;
use ignore::{Walk, WalkBuilder};
use serde::Serialize;
use subagent_runner::sandbox::Right;

use super::notes::Notes;
use super::read::open;
use crate::core::evidence::List;
use crate::core::json::Json;
use crate::core::tools::params::Search;
use crate::core::tools::{Answer, ToolError};

const MAX_MATCHES: usize = 10_000;
/// The most text in all matches together. With its escapes, it must fit in a reply.
const MAX_BYTES: usize = 1 << 20;
const MAX_MATCH_CHARS: usize = 1000;
const MAX_LINE_BYTES: usize = 64 << 20;
/// For the compiled pattern, and again for its cache, which by default may grow to a gigabyte.
const MAX_REGEX_BYTES: usize = 10 << 20;
const MAX_UNREADABLE: usize = 100;

#[derive(Default, Serialize)]
struct Found {
    matches: Vec<Match>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreadable: Vec<String>,
    /// About how large the matches are as JSON.
    #[serde(skip)]
    bytes: usize,
}

#[derive(Serialize)]
struct Match {
    path: String,
    line: u64,
    text: String,
}

impl Found {
    /// Returns whether there was room for it.
    fn add(&mut self, path: &Path, line: u64, text: &str) -> bool {
        self.truncated = self.matches.len() == MAX_MATCHES || self.bytes > MAX_BYTES;
        if self.truncated {
            return false;
        }
        let path = path.to_string_lossy().into_owned();
        let text: String =
            text.trim_end_matches(['\r', '\n']).chars().take(MAX_MATCH_CHARS).collect();
        // JSON writes a control character as six bytes.
        self.bytes += path.len() + text.len() + 5 * text.matches(char::is_control).count();
        self.matches.push(Match { path, line, text });
        true
    }
}

pub fn search(params: &Search, notes: &mut Notes<'_>) -> Answer {
    let root = params.path.as_deref().unwrap_or(Path::new("."));
    root.metadata().map_err(|error| notes.explain(&error, root, Right::Read))?;
    let matcher = RegexMatcherBuilder::new()
        .size_limit(MAX_REGEX_BYTES)
        .dfa_size_limit(MAX_REGEX_BYTES)
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&params.pattern)
        .map_err(ToolError::invalid_params)?;
    let mut searcher = SearcherBuilder::new().heap_limit(Some(MAX_LINE_BYTES)).build();

    let mut found = Found::default();
    let mut has_searched_a_file = false;
    let mut first_failure = None;
    for entry in walk(root, params.glob.as_deref()).map_err(ToolError::invalid_params)? {
        let matches_before = found.matches.len();
        let (path, searched) = match entry {
            Ok(entry) if entry.depth() > 0 && !entry.path().is_file() || entry.path().is_dir() => {
                continue;
            }
            Ok(entry) => {
                let path = PathBuf::from(entry.path().strip_prefix("./").unwrap_or(entry.path()));
                let sink = sinks::Lossy(|line, text| Ok(found.add(&path, line, text)));
                let file = open(entry.path(), false);
                let searched = file.and_then(|file| searcher.search_file(&matcher, &file, sink));
                (path, searched)
            }
            Err(ignore::Error::WithPath { path, err }) => (path, Err(io::Error::other(err))),
            Err(other) => (root.to_owned(), Err(io::Error::other(other))),
        };
        if found.matches.len() > matches_before {
            notes.add_used_file(List::FilesRead, &path);
        }
        match searched {
            Ok(()) if found.truncated => return Ok(Json::of(&found)),
            Ok(()) => has_searched_a_file = true,
            Err(error) => {
                first_failure.get_or_insert(notes.explain(&error, &path, Right::Read));
                if found.unreadable.len() < MAX_UNREADABLE {
                    found.unreadable.push(path.to_string_lossy().into_owned());
                }
            }
        }
    }
    match first_failure {
        Some(failure) if !has_searched_a_file => Err(failure),
        _ => Ok(Json::of(&found)),
    }
}

/// The entries under `root` that match the glob, in order.
fn walk(root: &Path, glob: Option<&str>) -> Result<Walk, ignore::Error> {
    let mut globs = OverrideBuilder::new(root);
    if let Some(glob) = glob {
        // It may be written from `path`, or as the matches' paths are.
        if let Some(from_root) = Path::new(glob).strip_prefix(root).ok().and_then(Path::to_str) {
            globs.add(from_root)?;
        }
        globs.add(glob.trim_start_matches("./"))?;
    }
    Ok(WalkBuilder::new(root)
        .standard_filters(false)
        .overrides(globs.build()?)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build())
}
