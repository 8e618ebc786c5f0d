//! Widening a remedy to what the program would be refused next.
//!
//! Many programs stop at their first refusal. If `git log` is refused `.git/HEAD`, a hint for that
//! one file would only lead to the next refusal, so the hint names the repository.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::files::is_kernel_file;
use crate::sandbox::{PathRules, Remedy, Right};

const MAX_DIRECTORIES: usize = 1000;
const MAX_SIBLINGS: usize = 250;

/// The grant for a refused regular file, and for what its format keeps beside it.
pub fn remedy(rules: &PathRules, file: &Path, right: Right) -> Remedy {
    let wider = match right {
        Right::Read => repository_of(rules, file),
        // SQLite makes a journal beside its database. In WAL mode even a reader does.
        Right::Write => file.parent().filter(|_| is_sqlite_database(file)),
    };
    rules.remedy(wider.unwrap_or(file), right)
}

/// The work tree of the git repository that holds `file`, or only its `.git` if that is a home.
fn repository_of<'a>(rules: &PathRules, file: &'a Path) -> Option<&'a Path> {
    let git = file.ancestors().find(|ancestor| ancestor.ends_with(".git"))?;
    Some(git.parent().filter(|tree| !rules.is_too_wide_to_propose(tree)).unwrap_or(git))
}

fn is_sqlite_database(file: &Path) -> bool {
    const MAGIC: [u8; 16] = *b"SQLite format 3\0";
    let mut head = [0; MAGIC.len()];
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file);
    // Reading one of the kernel's files can block, or take what was meant for somebody else.
    !is_kernel_file(file)
        && open().is_ok_and(|file| file.read_exact_at(&mut head, 0).is_ok())
        && head == MAGIC
}

/// The unreadable directories that a task has listed, as a glob such as `logs/*.log` does.
#[derive(Default)]
pub struct Listings(HashSet<PathBuf>);

impl Listings {
    pub fn add(&mut self, directory: PathBuf) {
        if self.0.len() < MAX_DIRECTORIES {
            self.0.insert(directory);
        }
    }

    /// Whether this is the first refusal in a directory that the task has listed.
    pub fn take(&mut self, refused: &Path) -> bool {
        refused.parent().is_some_and(|directory| self.0.remove(directory))
    }
}

/// The grant for `file` and the others beside it with its extension, if there are any.
pub fn remedy_with_siblings(rules: &PathRules, file: &Path) -> Option<Remedy> {
    let extension = file.extension()?;
    let entries = file.parent()?.read_dir().ok()?.flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let siblings = files.map(|entry| entry.path()).filter(|path| {
        path.extension() == Some(extension) && path != file && !rules.grants(path, Right::Read)
    });
    let mut paths: Vec<OsString> = siblings.take(MAX_SIBLINGS).map(OsString::from).collect();
    paths.push(file.into());
    (paths.len() > 1).then_some(Remedy::ReadEach(paths))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_of_git_widens_to_its_repository_but_not_to_a_home() {
        let rules = PathRules::empty("/".as_ref());
        for (file, proposed) in [
            ("/home/bob/app/.git/refs/heads/main", "/home/bob/app"),
            ("/home/bob/.git/HEAD", "/home/bob/.git"),
            ("/etc/.git/HEAD", "/etc/.git"),
            ("/home/bob/app/.gitignore", "/home/bob/app/.gitignore"),
        ] {
            assert_eq!(remedy(&rules, file.as_ref(), Right::Read), Remedy::Read(proposed.into()));
        }
    }

    #[test]
    fn only_a_sqlite_database_widens_a_write_to_its_directory() {
        let top = tempfile::tempdir().unwrap();
        let rules = PathRules::empty(top.path());
        let file = top.path().join("data.db");
        for (content, proposed) in
            [("SQLite format 3\0rest", top.path()), ("some other kind of file", &file), ("", &file)]
        {
            fs::write(&file, content).unwrap();
            assert_eq!(remedy(&rules, &file, Right::Write), Remedy::Write(proposed.into()));
        }
    }

    #[test]
    fn siblings_are_the_files_with_the_same_extension() {
        let top = tempfile::tempdir().unwrap();
        let rules = PathRules::empty(top.path());
        let path = |name: &str| top.path().join(name);
        for name in ["a.log", "b.log", "c.key", "plain"] {
            fs::write(path(name), "").unwrap();
        }
        let both_logs = Remedy::ReadEach(vec![path("b.log").into(), path("a.log").into()]);
        for (name, expected) in [("a.log", Some(both_logs)), ("c.key", None), ("plain", None)] {
            assert_eq!(remedy_with_siblings(&rules, &path(name)), expected, "{name}");
        }
    }
}
