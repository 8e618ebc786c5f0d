//! The environment that a script starts with: a few of the caller's variables, and the task's own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::detours::Detour;
use crate::core::task::Variable;

const PASSED: &str = "PATH HOME USER LOGNAME LANG TZ VIRTUAL_ENV PYENV_VERSION JAVA_HOME SHELL";

/// Passed too, and the files that they name are readable.
const CERTIFICATE_LOCATIONS: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE \
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO AWS_CA_BUNDLE NIX_SSL_CERT_FILE";

/// Every task gets a copy, so the text is shared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment(BTreeMap<Arc<OsStr>, Arc<OsStr>>);

impl Environment {
    pub fn from_caller() -> Self {
        let is_passed = |name: &OsString| {
            let mut passed = PASSED.split(' ').chain(CERTIFICATE_LOCATIONS.split_whitespace());
            name.as_encoded_bytes().starts_with(b"LC_") || passed.any(|passed| name == passed)
        };
        let mut environment =
            Self(std::env::vars_os().filter(|(name, _)| is_passed(name)).map(shared).collect());
        environment.set_default("PATH", "/usr/local/bin:/usr/bin:/bin");
        environment.set_default("NO_COLOR", "1");
        // Without it bash looks up the user at every start, through sockets that are brokered.
        environment.set_default("SHELL", "/bin/sh");
        environment
    }

    /// Adds a task's `env`. A variable that the dispatcher cannot pass on stays unset.
    pub fn with(&self, variables: &[Variable]) -> Self {
        let mut environment = self.clone();
        for variable in variables {
            if let Some(value) = variable.current_value() {
                environment.set(&variable.name, value);
            }
        }
        environment
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(|value| &**value).filter(|value| !value.is_empty())
    }

    pub fn names(&self) -> impl Iterator<Item = &Arc<OsStr>> {
        self.0.keys()
    }

    /// The entries of a variable such as `PATH`.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> + use<'_> {
        self.get(name).into_iter().flat_map(std::env::split_paths)
    }

    /// Files and directories that a script will look for because a variable names them.
    pub fn named_paths(&self) -> impl Iterator<Item = PathBuf> {
        let names = CERTIFICATE_LOCATIONS.split_whitespace().chain([
            "PATH",
            "PYTHONPATH",
            "NODE_PATH",
            "JAVA_HOME",
        ]);
        names.flat_map(|name| self.paths(name))
    }

    pub fn set_default(&mut self, name: &str, value: impl Into<OsString>) {
        if !self.0.contains_key(OsStr::new(name)) {
            self.set(name, value);
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(OsStr::new(name).into(), value.into().into());
    }

    pub fn prepend_path(&mut self, name: &str, directory: &Path) {
        self.set_joined(name, [Some(directory.into()), self.get(name).map(OsString::from)]);
    }

    pub fn append_path(&mut self, name: &str, directory: &Path) {
        self.set_joined(name, [self.get(name).map(OsString::from), Some(directory.into())]);
    }

    fn set_joined(&mut self, name: &str, parts: [Option<OsString>; 2]) {
        let parts: Vec<OsString> = parts.into_iter().flatten().collect();
        self.set(name, parts.join(OsStr::new(":")));
    }

    /// `NAME=VALUE` for each variable, with those that depend on the slot.
    pub fn entries(&self, tmpdir: &Path, detours: &[Detour]) -> impl Iterator<Item = OsString> {
        let of_slot = [("TMPDIR", "{}")].iter().chain(detours).map(move |&(name, template)| {
            let parts: Vec<&OsStr> = template.split("{}").map(OsStr::new).collect();
            (name, parts.join(tmpdir.as_os_str()))
        });
        let entry = |name: &OsStr, value: &OsStr| {
            // With room for the zero that ends a C string.
            let mut entry = OsString::with_capacity(name.len() + value.len() + 2);
            entry.extend([name, "=".as_ref(), value]);
            entry
        };
        let of_slot = of_slot.filter(|(name, _)| self.get(name).is_none());
        let of_slot = of_slot.map(move |(name, value)| entry(name.as_ref(), &value));
        self.0.iter().map(move |(name, value)| entry(name, value)).chain(of_slot)
    }
}

fn shared((name, value): (OsString, OsString)) -> (Arc<OsStr>, Arc<OsStr>) {
    (name.into(), value.into())
}
