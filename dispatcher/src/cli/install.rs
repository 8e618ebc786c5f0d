//! What an installed binary can write out: the shipped checks, completions and manual pages.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../", $name)))),*] };
}

/// The first is the manifest.
const CHECKS: [(&str, &str); 6] = embedded!(
    "health.toml",
    "checks/disk.py",
    "checks/load.py",
    "checks/logs.py",
    "checks/memory.py",
    "checks/tls.py"
);

pub fn checks(directory: &Path) -> Result<u8> {
    let files = CHECKS.map(|(name, text)| (directory.join(name), text));
    for (path, text) in files.iter().filter(|(path, _)| path.symlink_metadata().is_ok()) {
        let is_same = fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes());
        ensure!(is_same, "{} exists and differs, so nothing was written", path.display());
    }
    let mut missing = files.iter().filter(|(path, _)| !path.exists());
    fs::create_dir_all(directory.join("checks"))
        .and_then(|()| missing.try_for_each(|(path, text)| fs::write(path, text)))
        .with_context(|| format!("cannot write in {}", directory.display()))?;
    writeln!(io::stdout(), "{}", files[0].0.display())?;
    Ok(0)
}

pub fn completions(shell: Shell) -> Result<u8> {
    // The library panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dispatcher", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

pub fn man(directory: &Path) -> Result<u8> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command().propagate_version(true), directory))
        .with_context(|| format!("cannot write in {}", directory.display()))?;
    Ok(0)
}
