//! What the paths in a task mean.

use std::path::{Path, PathBuf};

use super::{Task, globs};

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
pub(crate) fn resolve_path(path: &Path, start: &Path) -> PathBuf {
    let in_home =
        path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| start.join(path))
}

pub(crate) fn is_abstract_socket(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"@")
}

impl Task {
    /// Makes the paths of grants and secrets absolute, so that they keep their meaning in a task
    /// that has another working directory.
    pub(crate) fn anchored(mut self, start: &Path, site: Site) -> Self {
        let files = self.allow_read.iter_mut().chain(&mut self.allow_write);
        let sockets = self.allow_socket.iter_mut().filter(|path| !is_abstract_socket(path));
        files.chain(sockets).for_each(|path| *path = site.resolve(path, start));
        if site == Site::Here {
            for pattern in &mut self.ignore_denied {
                *pattern = globs::anchored(pattern, start);
            }
        }
        for entry in &mut self.secret {
            if let Some((name, file)) =
                entry.split_once("=@").filter(|(name, _)| !name.contains('='))
            {
                *entry = format!("{name}=@{}", resolve_path(file.as_ref(), start).display());
            }
        }
        self
    }

    /// The files that its secrets come from.
    pub(crate) fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        let files =
            self.secret.iter().filter_map(|entry| entry.split_once('=')?.1.strip_prefix('@'));
        files.map(|file| resolve_path(file.as_ref(), self.cwd.as_deref().unwrap_or(".".as_ref())))
    }
}
