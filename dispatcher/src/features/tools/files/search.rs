//! `search`: a regular expression over a file or a tree, with ripgrep's engine.
//!
//! Unlike ripgrep it skips nothing but `.git`: logs are often ignored, hidden or partly binary, and
//! a search that passed them by would answer "no errors".

use std::io;
use std::path::{Path, PathBuf};

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{SearcherBuilder, sinks};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::Right;

use super::failures::Failures;
use super::worker::open;
use crate::core::json::Json;
use crate::features::tools::{Answer, ToolError};

const MOST_MATCHES: usize = 10_000;
/// The matches' text, which with its escapes must fit in a reply.
const MOST_BYTES: usize = 1 << 20;
const LONGEST_TEXT: usize = 1000;
const LONGEST_LINE: usize = 64 << 20;
const MOST_UNREADABLE: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    pattern: String,
    path: Option<PathBuf>,
    glob: Option<String>,
}

#[derive(Default, Serialize)]
struct Found {
    matches: Vec<Match>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreadable: Vec<String>,
}

#[derive(Serialize)]
struct Match {
    path: String,
    line: u64,
    text: String,
}

pub fn search(params: &Params, failures: &mut Failures<'_>) -> Answer {
    let root = params.path.as_deref().unwrap_or(Path::new("."));
    root.metadata().map_err(|error| failures.explain(&error, root, Right::Read))?;
    let matcher = RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&params.pattern);
    let matcher = matcher.map_err(ToolError::invalid_params)?;
    let mut globs = OverrideBuilder::new(root);
    if let Some(glob) = &params.glob {
        // It may be written from `path`, or as the matches' paths are.
        let from_root = Path::new(glob).strip_prefix(root).ok().and_then(Path::to_str);
        for glob in from_root.into_iter().chain([glob.trim_start_matches("./")]) {
            globs.add(glob).map_err(ToolError::invalid_params)?;
        }
    }
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false)
        .overrides(globs.build().map_err(ToolError::invalid_params)?)
        .sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| entry.file_name() != ".git");

    let mut searcher = SearcherBuilder::new().heap_limit(Some(LONGEST_LINE)).build();
    let (mut found, mut bytes, mut searched, mut first_failure) = (Found::default(), 0, 0, None);
    for entry in walk.build() {
        let (path, done) = match entry {
            Ok(entry) if entry.depth() > 0 && !entry.path().is_file() || entry.path().is_dir() => {
                continue;
            }
            Ok(entry) => {
                let name =
                    entry.path().strip_prefix("./").unwrap_or(entry.path()).to_string_lossy();
                let sink = sinks::Lossy(|line, text| {
                    found.truncated = found.matches.len() == MOST_MATCHES || bytes > MOST_BYTES;
                    if !found.truncated {
                        let text: String = text
                            .trim_end_matches(['\r', '\n'])
                            .chars()
                            .take(LONGEST_TEXT)
                            .collect();
                        bytes +=
                            name.len() + text.len() + 5 * text.matches(char::is_control).count();
                        found.matches.push(Match { path: name.to_string(), line, text });
                    }
                    Ok(!found.truncated)
                });
                let done = open(entry.path(), false)
                    .and_then(|file| searcher.search_file(&matcher, &file, sink));
                (PathBuf::from(&*name), done)
            }
            Err(ignore::Error::WithPath { path, err }) => (path, Err(io::Error::other(err))),
            Err(other) => (root.to_owned(), Err(io::Error::other(other))),
        };
        match done {
            Ok(()) if found.truncated => return Ok(Json::of(&found)),
            Ok(()) => searched += 1,
            Err(error) => {
                first_failure.get_or_insert(failures.explain(&error, &path, Right::Read));
                if found.unreadable.len() < MOST_UNREADABLE {
                    found.unreadable.push(path.to_string_lossy().into_owned());
                }
            }
        }
    }
    first_failure.filter(|_| searched == 0).map_or_else(|| Ok(Json::of(&found)), Err)
}
