//! The files that scripts import, embedded so that nothing needs installing.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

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

pub fn install(library: &Path) -> Result<()> {
    write(library, HELPERS)
}

/// Returns the script that makes Python a warm server.
pub fn install_warm_server(library: &Path) -> Result<PathBuf> {
    let directory = library.join("warm");
    write(&directory, WARM_SERVER).map(|()| directory.join(WARM_SERVER[0].0))
}

fn write(directory: &Path, files: &[(&str, &str)]) -> Result<()> {
    fs::create_dir(directory)
        .and_then(|()| {
            files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))
        })
        .context("cannot write to the scratch directory")
}
