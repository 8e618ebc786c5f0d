//! Checking a complaint about a file against what the sandbox really refuses.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access, geteuid};
use subagent_runner::sandbox::{Access, Refusal, Remedy, SCRATCH_PREFIX};

use super::message::{self, Use};
use super::source::Source;
use crate::output::{Complaint, NO_DATABASE, NO_REPOSITORY, READ_ONLY_DATABASE};
use crate::plan::Plan;

/// Files and directories that programs try in passing, and do as well without.
const HARMLESS_NAMES: &str = ".bash_history .bash_login .bash_logout .bash_profile .bashrc .inputrc \
    .profile .zlogin .zprofile .zshenv .zshrc .gitconfig .wgetrc .wget-hsts .netrc .curlrc curlrc \
    .cache __pycache__ .npm";
const HARMLESS_PLACES: [&str; 4] = ["/proc", "/dev/tty", "/etc/profile.d", "/var/cache"];

pub fn is_harmless(path: &Path) -> bool {
    let is_harmless_name =
        |name: &OsStr| HARMLESS_NAMES.split_whitespace().any(|known| name == known);
    path.iter().any(is_harmless_name)
        || path.parent().is_some_and(|directory| directory.ends_with(".config/git"))
        || HARMLESS_PLACES.iter().any(|place| path.starts_with(place))
}

pub struct Inquiry<'a> {
    cwd: &'a Path,
    sandbox: &'a Access,
    source: Source,
    /// A refused name that could not be found, because the script had changed directory.
    pub unplaced: Option<String>,
}

impl<'a> Inquiry<'a> {
    pub fn new(plan: &'a Plan, sandbox: &'a Access) -> Self {
        Self { cwd: &plan.cwd, sandbox, source: Source::of(plan), unplaced: None }
    }

    pub fn refusals(&mut self, complaint: &Complaint) -> Vec<Refusal> {
        if complaint.line.contains(NO_REPOSITORY) {
            let is_hidden =
                |path: &&PathBuf| self.refusal(&path.join(".git/HEAD"), Use::Read).is_some();
            let repositories =
                self.source.mentions.iter().filter(is_hidden).flat_map(|path| path.canonicalize());
            return repositories
                .map(|path| refused("read", &path, Remedy::Read(path.clone().into())))
                .collect();
        }
        if complaint.line.contains(NO_DATABASE) {
            return self
                .source
                .mentions
                .iter()
                .filter_map(|path| self.refusal(path, Use::Read))
                .collect();
        }
        if complaint.line.contains(READ_ONLY_DATABASE) {
            // Even a reader of a database in WAL mode makes files beside it.
            let databases = self.source.mentions.iter().filter(|path| is_database(path));
            return databases.filter_map(|path| self.refusal(path, Use::Unlink)).collect();
        }
        let mut names = message::named_paths(&complaint.line);
        let how = message::infer_use(complaint, &names, &self.source.text);
        names.retain(|name| !is_harmless(Path::new(name)));
        names.into_iter().filter_map(|name| self.place(name, how)).collect()
    }

    /// The refusal of `name`, from whichever directory it was meant.
    fn place(&mut self, name: &str, how: Use) -> Option<Refusal> {
        if name.starts_with('/') {
            return self.refusal(name.as_ref(), how);
        }
        let directories = self.source.other_directories().map(PathBuf::as_path).chain([self.cwd]);
        let places: Vec<PathBuf> = directories.map(|directory| directory.join(name)).collect();
        if places.iter().any(|path| path.exists()) {
            return places
                .iter()
                .filter(|path| path.exists())
                .find_map(|path| self.refusal(path, how));
        }
        if self.source.changes_to_tmpdir() {
            return None;
        }
        // It is in none of them, so it was being created, or it was somewhere else.
        let is_placed = places.len() > 1 || !self.source.changes_directory();
        if is_placed && matches!(how, Use::Write | Use::Unlink | Use::Open) {
            return places.iter().find_map(|path| self.refusal(path, how));
        }
        // A bare word may be anything, as in `error: login: Permission denied`.
        if self.source.changes_directory() && (how != Use::Unknown || name.contains(['.', '/'])) {
            self.unplaced.get_or_insert_with(|| name.to_owned());
        }
        None
    }

    /// The refusal, if the sandbox is why this use of `path` failed.
    fn refusal(&self, path: &Path, how: Use) -> Option<Refusal> {
        let start = if how == Use::Unlink { path.parent()? } else { path };
        let (existing, place) =
            start.ancestors().find_map(|at| Some((at, at.canonicalize().ok()?)))?;
        let is_scratch =
            |name: &OsStr| name.as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes());
        if place.iter().any(is_scratch) || is_harmless(path) {
            return None;
        }
        let (exists, metadata) = (existing == path, place.metadata().ok()?);
        let caller_can = |flags| access(&place, flags).is_ok();
        let is_hidden = exists && !metadata.is_dir() && !self.sandbox.can_read(&place);
        match how {
            Use::Read | Use::Open | Use::Unknown if is_hidden => caller_can(AccessFlags::R_OK)
                .then(|| refused("read", path, Remedy::Read(place.clone().into()))),
            Use::Read => None,
            // More likely a line of some log, which the script passed on.
            Use::Unknown if exists => None,
            _ if !caller_can(AccessFlags::W_OK) => None,
            // In the sandbox, root writes only what an ordinary user with its id could.
            _ if geteuid().is_root() && metadata.uid() != 0 && metadata.mode() & 0o002 == 0 => {
                Some(refused("override the owner of", path, Remedy::NoSandbox))
            }
            _ if self.sandbox.can_write(&place) => None,
            _ => Some(refused("write", path, Remedy::Write(place.into()))),
        }
    }
}

fn is_database(path: &Path) -> bool {
    path.is_file()
        && crate::plan::script::head(path).is_ok_and(|head| head.starts_with(b"SQLite format 3"))
}

fn refused(verb: &str, path: &Path, remedy: Remedy) -> Refusal {
    let path: PathBuf = path.components().collect();
    Refusal { what: format!("to {verb} {}", path.display()), remedy, voids_answer: true }
}
