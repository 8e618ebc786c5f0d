//! The scripts in a directory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::resources::plan::script;

/// What editors and package managers leave beside a script.
const LEFTOVERS: &str =
    "~ .bak .disabled .dpkg-dist .dpkg-new .dpkg-old .orig .rej .rpmnew .rpmsave";

/// The scripts directly in `directory`, by name.
pub fn scripts(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(directory)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .with_context(|| format!("cannot list {}", directory.display()))?;
    entries.retain(is_script);
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

fn is_script(entry: &fs::DirEntry) -> bool {
    let (name, path) = (entry.file_name(), entry.path());
    let name = name.to_string_lossy().to_lowercase();
    if name.starts_with(['.', '#']) || LEFTOVERS.split(' ').any(|ending| name.ends_with(ending)) {
        return false;
    }
    if script::language_of(&path).is_some() {
        return entry.file_type().is_ok_and(|kind| !kind.is_dir());
    }
    match (path.metadata(), script::head(&path)) {
        (_, Ok(head)) => script::says_how_to_run(&head),
        // A check that cannot be read, or whose link is broken, must fail and not vanish.
        (Ok(file), Err(_)) => file.is_file() && file.permissions().mode() & 0o111 != 0,
        (Err(_), Err(_)) => true,
    }
}
