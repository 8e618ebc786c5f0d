//! Finding the part of `/etc` that everybody may read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use rustix::process::geteuid;

#[derive(Default)]
pub struct Survey {
    /// The fewest files and directories that cover the world-readable part.
    pub public: Vec<PathBuf>,
    /// Directories with something private below them, which are therefore covered piecemeal.
    pub mixed: Vec<PathBuf>,
    /// Where the links directly in `/etc` lead, such as `resolv.conf` into `/run`.
    pub linked_files: Vec<PathBuf>,
}

pub fn survey() -> Survey {
    let (mut survey, etc) = (Survey::default(), Path::new("/etc"));
    // Every rule is copied at each start. An ordinary user, whom modes keep out, mostly needs one.
    if visit(etc, &mut survey) && !geteuid().is_root() {
        (survey.public, survey.mixed) = (vec![etc.to_owned()], Vec::new());
    }
    let entries = fs::read_dir(etc).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    survey.linked_files = links
        .flat_map(|link| link.path().canonicalize())
        .filter(|target| target.metadata().is_ok_and(|of| of.is_file() && is_public(&of)))
        .collect();
    survey
}

fn is_public(metadata: &fs::Metadata) -> bool {
    let needed = if metadata.is_dir() { 0o005 } else { 0o004 };
    metadata.mode() & needed == needed
}

/// Adds the public entries of `directory`, and returns whether we can read no others.
fn visit(directory: &Path, survey: &mut Survey) -> bool {
    let Ok(entries) = fs::read_dir(directory) else { return false };
    let mut all_public = true;
    survey.mixed.push(directory.to_owned());
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        match entry.metadata() {
            Ok(metadata) if is_public(&metadata) => {
                let (path, before) = (entry.path(), (survey.public.len(), survey.mixed.len()));
                if !metadata.is_dir() || visit(&path, survey) {
                    // A rule for mere links would cover nothing.
                    let has_files = !metadata.is_dir() || survey.public.len() > before.0;
                    survey.public.truncate(before.0);
                    survey.mixed.truncate(before.1);
                    survey.public.extend(has_files.then_some(path));
                } else {
                    all_public = false;
                }
            }
            Ok(metadata) => {
                let needed = if metadata.is_dir() { Access::EXEC_OK } else { Access::READ_OK };
                // Without EACCESS, the check would leave out a capability that the task keeps.
                all_public &=
                    accessat(CWD, entry.path(), needed, AtFlags::EACCESS) == Err(Errno::ACCESS);
            }
            Err(_) => all_public = false,
        }
    }
    all_public
}
