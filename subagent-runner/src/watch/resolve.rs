//! Following a path as another thread would.
//!
//! The kernel cannot do this for the broker. `/dev/stdin`, `/dev/fd/63` and `/etc/mtab` all lead
//! through `/proc/self`, which for the broker is the runner.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use crate::procfs::{descriptor_link, split_proc_path};
use crate::tree::TaskTree;

/// The kernel gives up after this many links too; see path_resolution(7).
const MAX_LINKS: usize = 40;

/// Where a path leads.
#[derive(Debug)]
pub enum Resolved {
    /// A file of any kind, by its canonical path.
    File(PathBuf, Metadata),
    /// A name that is free, in a directory that exists.
    Missing(PathBuf),
    /// The path follows a link of a process outside the task, such as `/proc/1/root/etc`.
    BehindOtherProcess(PathBuf),
    /// The lookup would fail without the sandbox too, or it ends at a pipe or a socket, which has
    /// no path.
    Nowhere,
    /// The broker cannot tell.
    Unknown,
}

/// The thread whose paths are being followed.
#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub thread: Pid,
    /// The processes that share the thread's sandbox, or `None` if the thread is alone in it.
    pub task: Option<&'a TaskTree>,
}

/// What to do if the last part of a path is a symbolic link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

impl Viewpoint<'_> {
    /// The process that owns a path in `/proc`, if it is outside the sandbox, and the rest of the
    /// path.
    pub fn in_other_process(self, path: &Path) -> Option<(Pid, &Path)> {
        let (owner, rest) = split_proc_path(path)?;
        let is_in_sandbox = owner == self.thread
            || self.task.is_some_and(|task| task.contains(owner) == Some(true));
        if is_in_sandbox { None } else { Some((owner, rest)) }
    }

    /// Follows `path`. A relative one starts at the thread's descriptor `directory`.
    pub fn resolve(self, directory: RawFd, path: &Path, last_link: LastLink) -> Resolved {
        if path.is_absolute() {
            return self.walk("/".into(), path, last_link);
        }
        match fs::read_link(descriptor_link(self.thread, directory)) {
            Ok(start) if start.is_absolute() => match self.walk(start.clone(), path, last_link) {
                // The thread can be in a directory to which its user could not walk.
                Resolved::Nowhere if is_out_of_reach(&start) => Resolved::Unknown,
                resolved => resolved,
            },
            Err(error) if error.kind() != ErrorKind::NotFound => Resolved::Unknown,
            _ => Resolved::Nowhere,
        }
    }

    fn walk(self, mut current: PathBuf, path: &Path, last_link: LastLink) -> Resolved {
        let follows_last =
            last_link == LastLink::Follow || path.as_os_str().as_bytes().ends_with(b"/");
        // This is a stack: the next name to follow is the last one.
        let mut pending: Vec<OsString> = names_in_reverse(path).collect();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                current.pop();
                continue;
            }
            let is_self =
                current == Path::new("/proc") && (name == "self" || name == "thread-self");
            current.push(if is_self { self.thread.to_string().into() } else { name });
            let is_last = pending.is_empty();
            let metadata = match current.symlink_metadata() {
                Ok(metadata) => metadata,
                Err(error) if error.kind() == ErrorKind::NotFound && is_last => {
                    return Resolved::Missing(current);
                }
                Err(_) if current.as_os_str().len() >= libc::PATH_MAX as usize => {
                    return Resolved::Unknown;
                }
                Err(_) => return Resolved::Nowhere,
            };
            if !metadata.is_symlink() || is_last && !follows_last {
                if is_last {
                    return Resolved::File(current, metadata);
                }
                if !metadata.is_dir() {
                    return Resolved::Nowhere;
                }
                continue;
            }

            if self.in_other_process(&current).is_some() {
                current.extend(pending.iter().rev());
                return Resolved::BehindOtherProcess(current);
            }
            links += 1;
            let Ok(target) = fs::read_link(&current) else { return Resolved::Nowhere };
            // For a pipe, a socket, a memfd or a removed file, the link's text is only a label.
            let has_no_path =
                split_proc_path(&current).is_some() && (target.is_relative() || is_gone(&target));
            if links > MAX_LINKS || has_no_path {
                return Resolved::Nowhere;
            }
            if target.is_absolute() {
                current = "/".into();
            } else {
                current.pop();
            }
            pending.extend(names_in_reverse(&target));
        }
        // The path was empty, or ended in `..`.
        current
            .symlink_metadata()
            .map_or(Resolved::Nowhere, |metadata| Resolved::File(current, metadata))
    }
}

fn names_in_reverse(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    names.filter(|name| !matches!(*name, b"" | b".")).map(|name| OsStr::from_bytes(name).into())
}

fn is_gone(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn is_out_of_reach(directory: &Path) -> bool {
    directory.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ourselves() -> Viewpoint<'static> {
        Viewpoint { thread: nix::unistd::gettid(), task: None }
    }

    #[test]
    fn a_link_of_another_process_is_not_followed() {
        let path = PathBuf::from(format!("/proc/{}/root/etc/passwd", Pid::parent()));
        let resolved = ourselves().resolve(libc::AT_FDCWD, &path, LastLink::Follow);
        assert!(matches!(resolved, Resolved::BehindOtherProcess(found) if found == path));
    }

    #[test]
    fn a_pipe_is_nowhere() {
        let (reader, _writer) = std::io::pipe().unwrap();
        let path = PathBuf::from(format!("/dev/fd/{}", reader.as_raw_fd()));
        let resolved = ourselves().resolve(libc::AT_FDCWD, &path, LastLink::Follow);
        assert!(matches!(resolved, Resolved::Nowhere));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_path_leads_where_the_kernel_says(
            names in prop::collection::vec(
                prop::sample::select(&["a", "a", "b", "..", ".", "up", "deep", "absolute", "loop", "gone", "file"][..]),
                1..6,
            ),
        ) {
            let top = tempfile::tempdir().unwrap();
            // This is deep enough that no path climbs out to files that the test did not make.
            let root = top.path().canonicalize().unwrap().join("1/2/3/4/5");
            fs::create_dir_all(root.join("a/b/a")).unwrap();
            for directory in [root.clone(), root.join("a"), root.join("a/b")] {
                symlink("..", directory.join("up")).unwrap();
                symlink("a/b", directory.join("deep")).unwrap();
                symlink(root.join("a"), directory.join("absolute")).unwrap();
                symlink("loop", directory.join("loop")).unwrap();
                fs::write(directory.join("file"), "").unwrap();
            }
            let directory = fs::File::open(&root).unwrap();
            let path = names.join("/");
            // Only the kernel then says that `file/.` is no directory, which refuses nothing.
            prop_assume!(!path.ends_with("/."));
            let found = match ourselves().resolve(directory.as_raw_fd(), path.as_ref(), LastLink::Follow) {
                Resolved::File(path, _) => Some(path),
                _ => None,
            };
            prop_assert_eq!(found, root.join(path).canonicalize().ok());
        }
    }
}
