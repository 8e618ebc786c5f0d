//! The files that scripts import, embedded so that nothing needs installing.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use subagent_runner::lock;
use subagent_runner::sandbox::DirectoryStamp;

use super::git::GlobalConfig;

pub const SHELL_HELPER: &str = "subagent.sh";

macro_rules! embedded {
    ($from:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../helpers/", $from, $name)))),*]
    };
}

const HELPERS: &[(&str, &str)] = embedded!("": "sitecustomize.py", "_subagent_shm.py", "subagent.py", "subagent.js", "subagent.sh");

/// The first is the one to run.
const WARM_SERVER: &[(&str, &str)] = embedded!(
    "warm/": "_subagent_server.py", "_subagent_preload.py", "_subagent_process.py", "_subagent_script.py", "_subagent_exit.py"
);

/// A directory with those files, and with the copy of git's configuration.
pub struct Library {
    path: PathBuf,
    pub(super) git: GlobalConfig,
    /// The files that were written.
    files: Vec<PathBuf>,
    /// Whether it is empty because the dispatcher's `ulimit -f` is too low. Most scripts import
    /// nothing, and can run all the same.
    pub is_missing: bool,
    stamp: Mutex<DirectoryStamp>,
    warm_server: OnceLock<Option<PathBuf>>,
}

impl Library {
    /// Makes the directory `path`, and fills it.
    pub fn install(path: PathBuf) -> io::Result<Self> {
        let (git, is_missing) =
            match write(&path, HELPERS).and_then(|()| GlobalConfig::install(&path)) {
                Ok(git) => (git, false),
                Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                    fs::remove_dir_all(&path).and_then(|()| fs::create_dir(&path))?;
                    (GlobalConfig::default(), true)
                }
                Err(error) => return Err(error),
            };
        let helpers = HELPERS.iter().filter(|_| !is_missing).map(|(name, _)| path.join(name));
        let files = helpers.chain(git.copy().map(Path::to_owned)).collect();
        let stamp = Mutex::new(DirectoryStamp::of(&path));
        Ok(Self { path, git, files, is_missing, stamp, warm_server: OnceLock::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether nothing of it has been removed, as a cleaner of old temporary files would.
    pub fn is_intact(&self) -> bool {
        let mut stamp = lock(&self.stamp);
        if stamp.is_unchanged() {
            return true;
        }
        let now = DirectoryStamp::of(&self.path);
        let is_intact = self.path.exists() && self.files.iter().all(|file| file.exists());
        if is_intact {
            *stamp = now;
        }
        is_intact
    }

    /// The script of a warm Python. It is written when it is first needed, so a single run is spared.
    pub fn warm_server(&self) -> Option<&Path> {
        let install = || {
            let directory = self.path.join("warm");
            write(&directory, WARM_SERVER).ok().map(|()| directory.join(WARM_SERVER[0].0))
        };
        self.warm_server.get_or_init(install).as_deref()
    }
}

fn write(directory: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    fs::create_dir(directory)?;
    files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))
}
