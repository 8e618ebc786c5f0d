//! The files that scripts import, embedded so that nothing needs installing.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub const SHELL_HELPER: &str = "subagent.sh";

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../helpers/", $name)))),*] };
}

const FILES: [(&str, &str); 5] =
    embedded!("sitecustomize.py", "_subagent_shm.py", "subagent.py", "subagent.js", "subagent.sh");

pub fn install(library: &Path) -> Result<()> {
    fs::create_dir(library)
        .and_then(|()| {
            FILES.iter().try_for_each(|(name, text)| fs::write(library.join(name), text))
        })
        .context("cannot write to the scratch directory")
}
