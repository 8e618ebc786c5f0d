//! Holding a task's paths within its parent's, once they have been resolved.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use subagent_runner::sandbox::{Grants, Policy, ReadBase};

use super::Origin;
use crate::core::task::Task;

impl Origin {
    /// A named tool has powers that its caller lacks, so the caller must not be able to supply its
    /// code, nor a module that it would import.
    pub(super) fn check_out_of_reach(&self, tool: &Task, places: &[&Path]) -> Result<()> {
        let has_paths = [&tool.allow_read, &tool.allow_write, &tool.allow_socket]
            .iter()
            .any(|paths| !paths.is_empty());
        let has_more = !(tool.secret.is_empty()
            && tool.env.is_empty()
            && tool.allow_net.is_empty()
            && tool.allow_tool.is_empty());
        let has_powers = !self.is_bound() && (has_paths || has_more || tool.sandbox == Some(false));
        let writable =
            self.parent.grants.iter().filter(|_| has_powers).flat_map(|grants| &grants.write);
        match writable.into_iter().find(|root| places.iter().any(|place| place.starts_with(root))) {
            Some(root) => bail!(
                "the caller may write {}, which holds the tool's script or `cwd`",
                root.display()
            ),
            None => Ok(()),
        }
    }

    /// The parent's own reach, if it limits this task's.
    pub(super) fn reach(&self, policy: &Policy) -> Option<Reach<'_>> {
        let (parent, grants) =
            (&*self.parent, self.parent.grants.as_ref().filter(|_| self.is_bound())?);
        Some(Reach {
            origin: self,
            grants,
            access: policy.access(grants),
            tmpdir: parent.tmpdir.as_deref(),
        })
    }
}

/// What a parent may read and write, as the file system is now.
pub struct Reach<'a> {
    origin: &'a Origin,
    grants: &'a Grants,
    access: subagent_runner::sandbox::Access,
    tmpdir: Option<&'a Path>,
}

impl Reach<'_> {
    fn is_temporary(&self, path: &Path) -> bool {
        self.tmpdir.is_some_and(|tmpdir| path.starts_with(tmpdir))
    }

    pub fn can_read(&self, path: &Path) -> bool {
        self.access.can_read(path) || self.is_temporary(path)
    }

    /// Cuts the grants that a task would have on its own down to what its parent has.
    pub fn bound(&self, mut own: Grants, sockets: &[PathBuf]) -> Result<Grants> {
        let within =
            |roots: &[PathBuf], path: &Path| roots.iter().any(|root| path.starts_with(root));
        let excesses = [
            (
                "allow_read",
                own.read
                    .iter()
                    .find(|path| !self.can_read(path) && !self.grants.read.contains(path)),
            ),
            (
                "allow_write",
                own.write
                    .iter()
                    .find(|path| !within(&self.grants.write, path) && !self.is_temporary(path)),
            ),
            (
                "allow_socket",
                sockets.iter().find(|path| {
                    !within(&self.origin.parent.task.allow_socket, path) && !self.is_temporary(path)
                }),
            ),
        ];
        if let Some((field, path)) =
            excesses.iter().find_map(|(field, path)| Some((field, (*path)?)))
        {
            bail!("`{field}` asks for {}, which is more than the caller has", path.display());
        }
        // A script, a working directory or an argument in the parent's TMPDIR was put there for it.
        let shared = own.implied.iter().chain(&own.named).filter(|path| self.is_temporary(path));
        own.read.extend(shared.cloned().collect::<Vec<_>>());
        if self.origin.narrows_reading {
            own.implied
                .retain(|path| self.access.can_read(path) || self.grants.implied.contains(path));
            own.named.retain(|path| self.access.can_read(path));
        } else {
            own.read.extend(self.grants.read.iter().chain(&self.grants.write).cloned());
            (own.implied, own.named) = (self.grants.implied.clone(), self.grants.named.clone());
        }
        ensure!(
            own.base == ReadBase::Workspace || self.grants.base == ReadBase::Machine,
            "`read` asks for more than the caller has"
        );
        Ok(own)
    }
}
