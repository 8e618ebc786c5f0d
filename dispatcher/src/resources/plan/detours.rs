//! Variables that steer common programs away from what the sandbox refuses.
//!
//! Most are for caches, which a program fills in passing. In `TMPDIR` they cause no refusal.

use std::path::{Path, PathBuf};

use subagent_runner::sandbox::Grants;

/// A variable, and its value with `{}` in place of the task's `TMPDIR`.
pub type Detour = (&'static str, &'static str);

/// Where a program would write without its detour.
#[derive(Clone, Copy)]
enum Place {
    /// Somewhere that a task is hardly ever granted.
    Elsewhere,
    /// At this path in the caller's home.
    Home(&'static str),
    /// The same, but settings may be kept there too, so the detour is only for a missing path.
    HomeIfMissing(&'static str),
    /// In or above the working directory.
    Project,
    /// In `/dev/shm`.
    SharedMemory,
}

const DETOURS: [(Detour, Place); 12] = [
    // The JVM ignores TMPDIR, and so does zsh for its here-documents.
    (("JAVA_TOOL_OPTIONS", r#"-XX:-UsePerfData "-Djava.io.tmpdir={}""#), Place::Elsewhere),
    (("TMPPREFIX", "{}/zsh"), Place::Elsewhere),
    (("npm_config_update_notifier", "false"), Place::Elsewhere),
    (("npm_config_cache", "{}/.npm"), Place::Home(".npm")),
    (("XDG_CACHE_HOME", "{}/.cache"), Place::Home(".cache")),
    (("MPLCONFIGDIR", "{}/.matplotlib"), Place::HomeIfMissing(".config/matplotlib")),
    (("PARALLEL_HOME", "{}"), Place::HomeIfMissing(".parallel")),
    // `git status` refreshes the index if it can.
    (("GIT_OPTIONAL_LOCKS", "0"), Place::Elsewhere),
    (("PYTEST_ADDOPTS", r#"-o "cache_dir={}/.pytest_cache""#), Place::Project),
    (("MYPY_CACHE_DIR", "{}/.mypy_cache"), Place::Project),
    (("RUFF_CACHE_DIR", "{}/.ruff_cache"), Place::Project),
    // The Python helper reads this one.
    (("SUBAGENT_SHM", "{}"), Place::SharedMemory),
];

/// The detours that may apply on this machine, each with its place unless that is the project.
pub struct Detours(Vec<(Detour, Place, Option<PathBuf>)>);

impl Detours {
    pub fn new() -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let in_home = |path| home.as_ref().map(|home| home.join(path));
        let locate = |(detour, place)| {
            let path = match place {
                Place::Elsewhere | Place::Project => None,
                Place::Home(path) => in_home(path).map(|path| path.canonicalize().unwrap_or(path)),
                Place::HomeIfMissing(path) if in_home(path).is_some_and(|path| path.exists()) => {
                    return None;
                }
                Place::HomeIfMissing(path) => in_home(path),
                Place::SharedMemory => Some("/dev/shm".into()),
            };
            Some((detour, place, path))
        };
        Self(DETOURS.into_iter().filter_map(locate).collect())
    }

    /// Those for one task. A grant of a program's usual place shows that it is wanted there.
    pub fn for_task(&self, grants: &Grants, cwd: &Path) -> Vec<Detour> {
        let is_writable = |path: &Path| grants.write.iter().any(|root| path.starts_with(root));
        let holds_a_grant = |path: &Path| {
            grants.read.iter().chain(&grants.write).any(|granted| granted.starts_with(path))
        };
        let is_granted = |place: &Place, path: Option<&Path>| match (place, path) {
            (Place::Project, _) => is_writable(cwd),
            (Place::Home(_), Some(path)) => is_writable(path) || holds_a_grant(path),
            (_, path) => path.is_some_and(is_writable),
        };
        let needed = self.0.iter().filter(|(_, place, path)| !is_granted(place, path.as_deref()));
        needed.map(|&(detour, ..)| detour).collect()
    }
}
