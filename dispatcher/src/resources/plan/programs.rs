//! Finding programs on a task's `PATH`, once for all the tasks that would find the same.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::environment::Environment;
use super::git;
use super::installation::Program;
use crate::core::task::Language;
use subagent_runner::lock;

/// How long a program that was installed, moved or upgraded can go unnoticed.
const LIFETIME: Duration = Duration::from_secs(1);
const MAX_LOOKUPS: usize = 16;

#[derive(Default)]
pub struct Programs(Mutex<Vec<Arc<Lookup>>>);

/// What names mean to tasks with one environment and working directory.
pub struct Lookup {
    environment: Environment,
    cwd: PathBuf,
    made: Instant,
    found: Mutex<HashMap<PathBuf, Option<Arc<Program>>>>,
    surroundings: OnceLock<Vec<PathBuf>>,
}

/// The executable that `name` means to `execvp`, with this `PATH`.
pub fn on_path(name: &Path, path: &OsStr, cwd: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|of| of.is_file() && of.permissions().mode() & 0o111 != 0)
    };
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(cwd.join(name)).filter(is_executable);
    }
    let directories = std::env::split_paths(path).filter(|_| !path.is_empty());
    directories.map(|directory| cwd.join(directory).join(name)).find(is_executable)
}

impl Programs {
    pub fn lookup(&self, environment: &Environment, cwd: &Path) -> Arc<Lookup> {
        let mut lookups = lock(&self.0);
        lookups.retain(|lookup| lookup.made.elapsed() < LIFETIME);
        if let Some(known) = lookups.iter().find(|l| l.cwd == cwd && l.environment == *environment)
        {
            return Arc::clone(known);
        }
        let lookup = Arc::new(Lookup {
            environment: environment.clone(),
            cwd: cwd.to_owned(),
            made: Instant::now(),
            found: Mutex::default(),
            surroundings: OnceLock::new(),
        });
        lookups.truncate(MAX_LOOKUPS - 1);
        lookups.insert(0, Arc::clone(&lookup));
        lookup
    }
}

impl Lookup {
    pub fn on_path(&self, name: &Path) -> Option<PathBuf> {
        on_path(name, self.environment.get("PATH").unwrap_or_default(), &self.cwd)
    }

    pub fn program(&self, name: impl AsRef<Path>) -> Option<Arc<Program>> {
        let name = name.as_ref();
        if let Some(known) = lock(&self.found).get(name) {
            return known.clone();
        }
        let found = self.on_path(name).map(|path| Program::at(path, &self.environment, &self.cwd));
        let found = found.map(Arc::new);
        lock(&self.found).insert(name.to_owned(), found.clone());
        found
    }

    /// The interpreter for a language, or the name of the one that is missing.
    pub fn interpreter(&self, language: Language) -> Result<Arc<Program>, String> {
        let name = match (language, self.environment.get("VIRTUAL_ENV")) {
            (Language::Python, Some(venv)) => Path::new(venv).join("bin/python3"),
            (Language::Python, None) => "python3".into(),
            (Language::Sh, _) if self.program("bash").is_some() => "bash".into(),
            (Language::Sh, _) => "sh".into(),
            (Language::Node, _) => "node".into(),
        };
        self.program(&name).ok_or_else(|| name.display().to_string())
    }

    /// What any task here may need to read, whatever its script.
    pub fn surroundings(&self) -> &[PathBuf] {
        self.surroundings.get_or_init(|| {
            let mut paths = self.software();
            paths.extend(git::work_tree(&self.cwd));
            paths.push(self.cwd.clone());
            paths.sort_unstable();
            paths.dedup();
            paths
        })
    }

    /// The interpreters, and what variables such as `PATH` name. A script must get the program that
    /// is first on its `PATH`, and not silently the next one that it may read.
    pub fn software(&self) -> Vec<PathBuf> {
        let named = self
            .environment
            .named_paths()
            .filter(|path| self.cwd.join(path).exists())
            .flat_map(|p| self.cwd.join(p).canonicalize());
        let interpreters = [
            self.interpreter(Language::Python).ok(),
            self.program("python3"),
            self.program("node"),
        ];
        let of_interpreters =
            interpreters.iter().flatten().flat_map(|program| program.files.clone());
        named.chain(of_interpreters).collect()
    }
}
