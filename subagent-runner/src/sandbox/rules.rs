//! A copy of a task's Landlock rules. The kernel cannot be asked what its rules allow, but this
//! can.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::hidden::{Hidden, Secrecy};
use super::{ReadBase, Remedy, is_within};

/// What a rule allows. Writing implies reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    /// Reading or executing a file.
    Read,
    /// Changing a file, or the entries of a directory.
    Write,
}

/// A device and an inode number. A rule binds to these, and not to the path that led to them.
pub(super) type Inode = (u64, u64);

/// The rules of one task, and the grants that they were made from. All paths are canonical.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRules {
    pub(super) by_path: HashMap<OsString, (Inode, Right)>,
    pub(super) base: ReadBase,
    pub(super) hidden: Hidden,
    /// What the task may read beyond the base, whether it asked for that or not.
    pub(super) also_readable: Vec<OsString>,
    /// The paths of `allow_read`.
    pub(super) granted_reads: Vec<OsString>,
}

impl PathRules {
    /// Whether Landlock gives this right at `path`. As the kernel does, it looks for a rule on the
    /// file and then on each directory above it.
    pub fn allows(&self, path: &Path, right: Right) -> bool {
        let is_rule_at_its_own_path = |ancestor: &Path| {
            let rule = self.by_path.get(ancestor.as_os_str());
            rule.is_some_and(|&(inode, given)| given >= right && inode_at(ancestor) == Some(inode))
        };
        // A rule also holds where its inode has another path: after a rename, or in a bind mount.
        let is_rule_from_elsewhere = |ancestor: &Path| {
            let found = inode_at(ancestor);
            self.by_path.values().any(|&(inode, given)| given >= right && found == Some(inode))
        };
        path.ancestors().any(is_rule_at_its_own_path)
            || path.ancestors().any(is_rule_from_elsewhere)
    }

    /// Whether the task's grants cover the file that is at `path` now.
    ///
    /// Landlock can refuse such a file, because the file was made or replaced after the rules
    /// were, or because it lies in a tree that was too large to check for private files.
    pub fn grants(&self, path: &Path, right: Right) -> bool {
        let is_writable = |ancestor: &Path| {
            self.by_path.get(ancestor.as_os_str()).is_some_and(|&(_, given)| given == Right::Write)
        };
        if path.ancestors().any(is_writable) {
            return true;
        }
        let mut readable = self.also_readable.iter().chain(&self.granted_reads);
        right == Right::Read
            && self.hidden.secrecy(path) != Some(Secrecy::Internal)
            && (readable.any(|root| is_within(path, root.as_ref()))
                || self.base.includes(path, &self.hidden))
    }

    /// Whether `path` is under one of the task's explicit grants, or in its `TMPDIR`.
    pub fn names(&self, path: &Path) -> bool {
        self.granted_reads.iter().any(|root| is_within(path, root.as_ref()))
            || self.grants(path, Right::Write)
    }

    pub(crate) fn is_too_wide_to_propose(&self, directory: &Path) -> bool {
        self.hidden.is_too_wide_to_propose(directory)
    }

    /// The grant that gives this right at `path` on the next run.
    pub fn remedy(&self, path: &Path, right: Right) -> Remedy {
        // A grant for a path in `/proc/PID` or in a scratch directory would not help, because the
        // next run has other process ids and another scratch directory.
        let is_stable =
            crate::procfs::split_proc_path(path).is_none() && !self.hidden.is_scratch(path);
        match right {
            _ if !is_stable => Remedy::NoSandbox,
            Right::Read => Remedy::Read(path.into()),
            Right::Write => Remedy::Write(path.into()),
        }
    }
}

pub(super) fn inode_at(path: &Path) -> Option<Inode> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(test)]
impl PathRules {
    /// Rules that allow nothing, on the imaginary machine of [`Hidden::example`].
    pub(crate) fn empty(top: &Path) -> Self {
        Self {
            by_path: HashMap::new(),
            base: ReadBase::Workspace,
            hidden: Hidden::example(top),
            also_readable: Vec::new(),
            granted_reads: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::Right::{Read, Write};
    use super::*;

    /// Real files, with rules to read `in` and `log` and to write `out`, and a grant of `home`.
    struct Example {
        directory: tempfile::TempDir,
        rules: PathRules,
    }

    impl Example {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let top = directory.path();
            for name in ["in", "input", "out"] {
                fs::create_dir(top.join(name)).unwrap();
            }
            fs::write(top.join("log"), "").unwrap();
            let rule = |(name, right)| {
                let path = top.join(name);
                (path.clone().into(), (inode_at(&path).unwrap(), right))
            };
            let rules = PathRules {
                by_path: [("in", Read), ("log", Read), ("out", Write)].map(rule).into(),
                also_readable: vec![top.join("in").into(), top.join("log").into()],
                granted_reads: vec![top.join("home").into()],
                ..PathRules::empty(top)
            };
            Self { directory, rules }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.directory.path().join(name)
        }
    }

    #[test]
    fn a_rule_covers_what_is_below_it_and_writing_implies_reading() {
        let example = Example::new();
        for (name, right, is_allowed) in [
            ("in/a/b", Read, true),
            ("in/a/b", Write, false),
            ("out/a", Read, true),
            ("out/a", Write, true),
            ("input/a", Read, false),
        ] {
            let path = example.path(name);
            assert_eq!(example.rules.allows(&path, right), is_allowed, "{name} {right:?}");
            assert_eq!(example.rules.grants(&path, right), is_allowed, "{name} {right:?}");
        }
    }

    #[test]
    fn after_a_rotation_the_rule_follows_the_inode_and_the_grant_stays_with_the_path() {
        let example = Example::new();
        fs::rename(example.path("log"), example.path("log.1")).unwrap();
        fs::write(example.path("log"), "").unwrap();
        for (name, has_rule, has_grant) in [("log", false, true), ("log.1", true, false)] {
            assert_eq!(example.rules.allows(&example.path(name), Read), has_rule, "{name}");
            assert_eq!(example.rules.grants(&example.path(name), Read), has_grant, "{name}");
        }
    }

    #[test]
    fn a_wide_grant_does_not_reach_the_dispatchers_files() {
        let example = Example::new();
        for (name, is_granted) in [("home/ann/notes", true), ("home/ann/state/db", false)] {
            assert_eq!(example.rules.grants(&example.path(name), Read), is_granted, "{name}");
        }
    }

    #[test]
    fn only_an_explicit_grant_names_a_path() {
        let example = Example::new();
        for (name, is_named) in [("home/ann/pipe", true), ("out/pipe", true), ("in/pipe", false)] {
            assert_eq!(example.rules.names(&example.path(name)), is_named, "{name}");
        }
    }

    #[test]
    fn a_remedy_names_a_path_only_if_the_next_run_has_it_too() {
        let example = Example::new();
        let scratch = example.path("var/tmp/.dispatcher-scratch-1/a");
        for (path, right, remedy) in [
            (Path::new("/srv/a"), Read, Remedy::Read("/srv/a".into())),
            (Path::new("/srv/a"), Write, Remedy::Write("/srv/a".into())),
            (Path::new("/proc/sys/vm"), Write, Remedy::Write("/proc/sys/vm".into())),
            (Path::new("/proc/7/environ"), Read, Remedy::NoSandbox),
            (&scratch, Read, Remedy::NoSandbox),
        ] {
            assert_eq!(example.rules.remedy(path, right), remedy, "{path:?}");
        }
    }
}
