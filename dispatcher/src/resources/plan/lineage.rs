//! What a child's plan needs to know of its parent's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use subagent_runner::sandbox::{Access, Grants, Policy};

use super::Plan;
use crate::core::reach::{OutOfReach, Reach};
use crate::core::write_grants::WriteGrants;

#[derive(Clone)]
pub struct Lineage {
    pub parent: Arc<ParentAccess>,
    pub relation: Relation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    /// The child has at most what its parent has.
    Narrowed { reads_less: bool },
    /// The child is a named tool, with grants of its own.
    NamedTool,
}

/// The paths that a parent can reach, and the secrets that it knows. All paths are canonical.
pub struct ParentAccess {
    /// `None` if the parent has no sandbox.
    pub(super) grants: Option<Grants>,
    sockets: Vec<PathBuf>,
    tmpdir: Option<PathBuf>,
    pub(super) writable_by_lineage: WriteGrants,
    /// Its children are not given these, and their outcomes and logs must not hold them either.
    pub(super) masked_values: Vec<String>,
    pub(super) masks_dotenv: bool,
}

impl Plan {
    /// `tmpdir` is the task's own, if it is running.
    pub fn access_as_parent(&self, tmpdir: Option<PathBuf>) -> ParentAccess {
        ParentAccess {
            grants: self.sandbox.as_ref().map(|sandbox| sandbox.grants.clone()),
            sockets: self.sandbox.iter().flat_map(|sandbox| sandbox.sockets.clone()).collect(),
            tmpdir,
            writable_by_lineage: self.writable_by_lineage.clone(),
            masked_values: self.masked_values.clone(),
            masks_dotenv: self.masks_dotenv,
        }
    }
}

/// The sandbox of a parent, as a limit on its child's.
pub(super) struct Bound<'a> {
    parent: &'a ParentAccess,
    grants: &'a Grants,
    access: Access,
    reads_less: bool,
}

impl Lineage {
    /// `None` for a named tool, and under a parent that has no sandbox.
    pub(super) fn bound(&self, policy: &Policy) -> Option<Bound<'_>> {
        let Relation::Narrowed { reads_less } = self.relation else { return None };
        let grants = self.parent.grants.as_ref()?;
        Some(Bound {
            parent: &self.parent,
            grants,
            access: policy.access(grants, false),
            reads_less,
        })
    }
}

impl Bound<'_> {
    fn with_reach<T>(&self, decide: impl FnOnce(&Reach<'_>) -> T) -> T {
        decide(&Reach {
            grants: self.grants,
            sockets: &self.parent.sockets,
            tmpdir: self.parent.tmpdir.as_deref(),
            sandbox_can_read: &|path| self.access.can_read(path),
        })
    }

    /// Whether the child may have this file as its script.
    pub fn may_run(&self, script: &Path) -> bool {
        // In `/proc`, what the dispatcher can read says nothing of what the parent could.
        !script.starts_with("/proc") && self.with_reach(|reach| reach.can_read(script))
    }

    pub fn apply(&self, own: Grants, sockets: &[PathBuf]) -> Result<Grants, OutOfReach> {
        self.with_reach(|reach| reach.bound(own, sockets, self.reads_less))
    }
}
