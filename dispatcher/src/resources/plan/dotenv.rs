//! Finding a workspace's `.env` files, so that their credentials can be masked for a model.

use std::collections::VecDeque;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use subagent_runner::lock;
use subagent_runner::sandbox::DirectoryStamp;

use super::git;
use crate::core::mask::dotenv;
use crate::core::text;

/// How many entries are looked at below the workspace, nearest first. All of its own are.
const MAX_ENTRIES: usize = 5000;
const MAX_DEPTH: usize = 3;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A new file in a subdirectory can take this long to be found.
const LIFETIME: Duration = Duration::from_secs(2);

/// Remembers the files of the last workspace, since a server's tasks mostly share one.
#[derive(Default)]
pub struct DotenvFiles(Mutex<Option<Found>>);

struct Found {
    cwd: PathBuf,
    files: Vec<PathBuf>,
    stamps: Vec<DirectoryStamp>,
    made: Instant,
}

impl DotenvFiles {
    /// The credentials in the files of `cwd` and of its git work tree, as they are now.
    pub fn credentials(&self, cwd: &Path) -> Vec<String> {
        let kept = lock(&self.0).take();
        let found = kept.filter(|found| found.is_current(cwd)).unwrap_or_else(|| Found::under(cwd));
        let texts = found.files.iter().filter_map(|file| read_start_of(file));
        let credentials = texts.flat_map(|text| dotenv::credentials(&text)).collect();
        *lock(&self.0) = Some(found);
        credentials
    }
}

/// A comment in another encoding must not keep the rest of the file from being masked.
fn read_start_of(path: &Path) -> Option<String> {
    let file = text::open_without_waiting(path).ok()?;
    file.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches(text::BOM).to_owned())
}

impl Found {
    fn under(cwd: &Path) -> Self {
        let root = git::work_tree(cwd).into_iter().next().unwrap_or_else(|| cwd.to_owned());
        let tops: Vec<&Path> = cwd.ancestors().take_while(|it| it.starts_with(&root)).collect();
        let stamps = tops.iter().map(|top| DirectoryStamp::of(top)).collect();
        let mut pending: VecDeque<_> = tops.iter().map(|&top| (top.to_owned(), 0)).collect();
        let mut files = Vec::new();
        let mut entries_left = MAX_ENTRIES;
        // Other directories of `/` are no part of a project, and one may be a dead network mount.
        let max_depth = if root.parent().is_some() { MAX_DEPTH } else { 0 };
        while let Some((directory, depth)) = pending.pop_front() {
            let max_entries = if depth == 0 { usize::MAX } else { entries_left };
            for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(max_entries) {
                entries_left = entries_left.saturating_sub(1);
                let name = entry.file_name();
                let name = name.to_string_lossy();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if dotenv::is_file_name(&name) {
                        files.push(entry.path());
                    }
                } else if depth < max_depth && !name.starts_with('.') && name != "node_modules" {
                    pending.push_back((entry.path(), depth + 1));
                }
            }
            pending.retain(|&(_, depth)| depth == 0 || entries_left > 0);
        }
        files.sort_unstable();
        files.dedup();
        Self { cwd: cwd.to_owned(), files, stamps, made: Instant::now() }
    }

    fn is_current(&self, cwd: &Path) -> bool {
        self.cwd == cwd
            && self.made.elapsed() < LIFETIME
            && self.stamps.iter().all(DirectoryStamp::is_unchanged)
    }
}
