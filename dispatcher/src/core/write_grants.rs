//! Whether a task could rewrite a path that something more privileged trusts: a verifier, a tool's
//! script, an MCP server's code, a warm interpreter, or a file of credentials.

use std::path::{Path, PathBuf};

/// The files and directories that may be written. All paths here are canonical.
#[derive(Clone, Debug, Default)]
pub struct WriteGrants(pub Vec<PathBuf>);

/// A trusted path, and the grant that holds it.
#[derive(Debug, PartialEq, Eq)]
pub struct Exposure<'a> {
    pub trusted: &'a Path,
    pub grant: &'a Path,
}

impl WriteGrants {
    /// The first of the `trusted` paths that these grants let a task replace.
    pub fn exposure<'a>(
        &'a self,
        trusted: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Option<Exposure<'a>> {
        trusted.into_iter().find_map(|trusted| {
            let grant = self.0.iter().find(|grant| trusted.starts_with(grant))?;
            Some(Exposure { trusted, grant })
        })
    }

    /// Whether these grants let a task change anything in the `trusted` trees.
    pub fn reach_into(&self, trusted: &[PathBuf]) -> bool {
        let lies_inside = |grant: &PathBuf| trusted.iter().any(|tree| grant.starts_with(tree));
        self.exposure(trusted).is_some() || self.0.iter().any(lies_inside)
    }

    #[must_use]
    pub fn with(&self, others: &Self) -> Self {
        Self([&self.0[..], &others.0].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_exposes_what_is_at_or_below_it() {
        let grants = WriteGrants(vec!["/srv/out".into()]);
        for (trusted, is_exposed, is_reached_into) in [
            ("/srv/out/check.sh", true, true),
            ("/srv/out", true, true),
            ("/srv", false, true),
            ("/srv/output", false, false),
        ] {
            let trusted = [PathBuf::from(trusted)];
            assert_eq!(grants.exposure(&trusted).is_some(), is_exposed, "{trusted:?}");
            assert_eq!(grants.reach_into(&trusted), is_reached_into, "{trusted:?}");
        }
    }
}
