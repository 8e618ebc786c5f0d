//! What the paths in a task mean.

use std::path::{Path, PathBuf};

use super::{Secret, SecretSource, Task, globs};

/// Where tasks are to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Site {
    /// On this machine.
    #[default]
    Here,
    /// On other hosts, each of which resolves working directories and grants for itself.
    Elsewhere,
}

impl Site {
    pub(crate) fn resolve(self, path: &Path, start: &Path) -> PathBuf {
        if self == Self::Here { resolve_path(path, start) } else { path.to_owned() }
    }
}

/// A path as a task means it: `~` is the caller's home, and a relative path begins at `start`.
pub fn resolve_path(path: &Path, start: &Path) -> PathBuf {
    let in_home =
        path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| start.join(path))
}

/// Whether an entry of `allow_socket` is an abstract name, and no path.
pub fn is_abstract_socket(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"@")
}

impl Task {
    /// Makes the paths of grants and secrets absolute, so that they keep their meaning in a task
    /// that has another working directory.
    pub(crate) fn anchored(mut self, start: &Path, site: Site) -> Self {
        let files = self.allow_read.iter_mut().chain(&mut self.allow_write);
        let sockets = self.allow_socket.iter_mut().filter(|path| !is_abstract_socket(path));
        for path in files.chain(sockets) {
            *path = site.resolve(path, start);
        }
        if site == Site::Here {
            for pattern in &mut self.ignore_denied {
                *pattern = globs::anchored(pattern, start);
            }
        }
        // A secret's file is on this machine, wherever the task runs.
        for entry in &mut self.secret {
            if let Secret { name, source: SecretSource::File(file) } = Secret::parse(entry) {
                *entry = format!("{name}=@{}", resolve_path(&file, start).display());
            }
        }
        self
    }

    /// The files that its secrets come from.
    pub(crate) fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        self.secret.iter().filter_map(|entry| Secret::parse(entry).file(self.cwd.as_deref()))
    }

    /// Whether the value of one of its secrets is written in the task itself.
    pub(crate) fn spells_out_a_secret(&self) -> bool {
        self.secret.iter().any(|entry| Secret::parse(entry).is_literal())
    }
}
