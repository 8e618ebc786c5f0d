//! The scripts in a directory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::resources::plan::script;

/// The endings of the copies that editors and package managers leave beside a script.
const IGNORED_ENDINGS: [&str; 10] = [
    "~",
    ".bak",
    ".disabled",
    ".dpkg-dist",
    ".dpkg-new",
    ".dpkg-old",
    ".orig",
    ".rej",
    ".rpmnew",
    ".rpmsave",
];

/// The scripts directly in `directory`, sorted by name.
pub fn scripts(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(directory)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .with_context(|| format!("cannot list {}", directory.display()))?;
    entries.retain(is_script);
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

fn is_script(entry: &fs::DirEntry) -> bool {
    let path = entry.path();
    let name = entry.file_name().to_string_lossy().to_lowercase();
    if name.starts_with(['.', '#']) || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return false;
    }
    if script::language_of(&path).is_some() {
        return entry.file_type().is_ok_and(|kind| !kind.is_dir());
    }
    if let Ok(head) = script::head(&path) {
        return script::says_how_to_run(&head);
    }
    // An executable that cannot be read, or a broken link, is kept. It then fails where the user
    // can see it, instead of silently dropping out of the batch.
    match path.metadata() {
        Ok(file) => file.is_file() && file.permissions().mode() & 0o111 != 0,
        Err(_) => true,
    }
}
