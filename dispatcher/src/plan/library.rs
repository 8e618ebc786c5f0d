//! The files that scripts import, embedded so that nothing needs installing.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const FILES: [(&str, &str); 2] = [
    ("sitecustomize.py", include_str!("../python/sitecustomize.py")),
    ("_subagent_shm.py", include_str!("../python/_subagent_shm.py")),
];

pub fn install(library: &Path) -> Result<()> {
    fs::create_dir(library)
        .and_then(|()| {
            FILES.iter().try_for_each(|(name, text)| fs::write(library.join(name), text))
        })
        .context("cannot write to the scratch directory")
}
