//! The files that belong to a program: its libraries, its packages and its version manager.
//!
//! They are found by reading the installation, and not by asking the interpreter, which would run
//! code outside the sandbox and double the time of a single Python task.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::script;
use crate::core::text::read_regular;

/// The parts of a prefix that programs load. Not all of it: `~/.cargo` also holds credentials.
const PREFIX_PARTS: [&str; 3] = ["lib", "lib64", "libexec"];
const INTERPRETER_PARTS: [&str; 4] = ["bin", "pyvenv.cfg", "ssl", "conda-meta"];
const VERSION_FILES: [&str; 4] =
    [".python-version", ".node-version", ".ruby-version", ".tool-versions"];

#[derive(Debug)]
pub struct Program {
    /// What to execute.
    pub path: PathBuf,
    /// A directory that a shim would have put first on `PATH`.
    pub path_prefix: Option<PathBuf>,
    /// Whether it is Python itself. A shim or a wrapper may choose anew for each task.
    pub is_python: bool,
    /// Canonical paths that it needs to read.
    pub files: Vec<PathBuf>,
}

impl Program {
    pub fn at(mut path: PathBuf, environment: &Environment, cwd: &Path) -> Self {
        let (mut files, mut path_prefix) = (Vec::new(), None);
        if let Some(manager) =
            path.parent().filter(|dir| dir.ends_with("shims")).and_then(Path::parent)
        {
            files.push(manager.to_owned());
            let directories = cwd.ancestors().chain(environment.get("HOME").map(Path::new));
            files.extend(directories.flat_map(|directory| parts_of(directory, &VERSION_FILES)));
            if let Some(real) = behind_pyenv_shim(&path, manager, environment, cwd) {
                (path_prefix, path) = (real.parent().map(Path::to_owned), real);
            }
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let mut prefixes = Vec::from_iter(prefix_of(&real));
        let is_python = is_named(&real, "python") || is_named(&real, "pypy");
        if is_python {
            prefixes.extend(virtual_environment(&path));
            files.extend(python_packages(&prefixes, environment));
        }
        let more = if is_python || is_named(&real, "node") { &INTERPRETER_PARTS[..] } else { &[] };
        for prefix in &prefixes {
            files.extend(parts_of(prefix, &[&PREFIX_PARTS, more].concat()));
        }
        let is_python =
            is_python && script::head(&real).is_ok_and(|head| script::is_compiled(&head));
        let mut files: Vec<PathBuf> =
            files.iter().flat_map(fs::canonicalize).chain([real]).collect();
        files.sort_unstable();
        files.dedup_by(|file, kept| file.starts_with(kept));
        Self { path, path_prefix, is_python, files }
    }
}

/// Those of `names` that are really in `directory`. A link there could be anybody's, and lead to
/// anything.
pub fn parts_of(directory: &Path, names: &[&str]) -> Vec<PathBuf> {
    let paths = names.iter().map(|name| directory.join(name));
    paths.filter(|path| path.symlink_metadata().is_ok_and(|of| !of.is_symlink())).collect()
}

pub fn is_named(program: &Path, start: &str) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn prefix_of(program: &Path) -> Option<PathBuf> {
    program.parent().filter(|directory| directory.ends_with("bin"))?.parent().map(Path::to_owned)
}

/// The program that a pyenv shim would take 80 ms to choose. `None` leaves the choice to the shim,
/// which also knows about `system` and abbreviated versions.
fn behind_pyenv_shim(
    shim: &Path,
    root: &Path,
    environment: &Environment,
    cwd: &Path,
) -> Option<PathBuf> {
    if !root.join("libexec/pyenv").exists() {
        return None;
    }
    let mut files =
        cwd.ancestors().map(|dir| dir.join(".python-version")).chain([root.join("version")]);
    let versions = match environment.get("PYENV_VERSION") {
        Some(versions) => versions.to_str()?.to_owned(),
        None => files.find_map(|file| read_regular(&file))?,
    };
    let first = versions.split([':', ' ', '\t', '\r', '\n']).next()?;
    let program = root.join("versions").join(first).join("bin").join(shim.file_name()?);
    (!first.contains("..") && !first.starts_with('/') && program.is_file()).then_some(program)
}

/// The prefix of a virtual environment, and that of the Python it was made from.
fn virtual_environment(python: &Path) -> Vec<PathBuf> {
    let Some(venv) = prefix_of(python) else { return Vec::new() };
    let Some(config) = read_regular(&venv.join("pyvenv.cfg")) else { return Vec::new() };
    let home = config.lines().find_map(|line| line.strip_prefix("home")?.trim().strip_prefix('='));
    let base = home.and_then(|home| prefix_of(&Path::new(home.trim()).join("python")));
    base.into_iter().chain([venv]).collect()
}

/// The user's site directories, and the sources of packages that are installed as editable.
fn python_packages(prefixes: &[PathBuf], environment: &Environment) -> Vec<PathBuf> {
    let sites_under = |prefix: &Path| -> Vec<PathBuf> {
        let versions = entries(&prefix.join("lib")).filter(|path| is_named(path, "python"));
        versions.flat_map(|v| ["site-packages", "dist-packages"].map(|site| v.join(site))).collect()
    };
    let user = environment.get("HOME").map(|home| sites_under(&Path::new(home).join(".local")));
    let mut packages = user.unwrap_or_default();
    let local = prefixes
        .iter()
        .any(|prefix| prefix == Path::new("/usr"))
        .then_some(Path::new("/usr/local"));
    let installed = prefixes.iter().map(PathBuf::as_path).chain(local).flat_map(sites_under);
    let sites: Vec<PathBuf> = installed.chain(packages.clone()).collect();
    packages.extend(
        sites.iter().flat_map(|site| entries(site)).flat_map(|file| editable_sources(&file)),
    );
    packages
}

/// The paths in a `.pth` file, or in the table of a finder that setuptools generated.
fn editable_sources(file: &Path) -> Vec<PathBuf> {
    let is_path_file = file.extension().is_some_and(|extension| extension == "pth");
    let text = (is_path_file || is_named(file, "__editable__")).then(|| read_regular(file));
    let text = text.flatten().unwrap_or_default();
    let named: Vec<&str> = if is_path_file {
        text.lines().filter(|line| !line.starts_with("import") && !line.starts_with('#')).collect()
    } else {
        let table = text.lines().filter(|line| line.starts_with("MAPPING"));
        table.flat_map(|line| line.split('\'')).filter(|part| part.starts_with('/')).collect()
    };
    let paths = named.into_iter().filter(|path| !path.trim().is_empty());
    let paths = paths.map(|path| file.with_file_name(path.trim_end()));
    paths
        .flat_map(|path| [path.with_extension("py"), path])
        .filter(|path| holds_python(path, 2))
        .collect()
}

/// A site directory may be writable by a task, which must not get `~/.ssh` opened by naming it.
fn holds_python(path: &Path, depth: u8) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
        && path.is_file()
        && !path.is_symlink()
        || depth > 0 && entries(path).any(|entry| holds_python(&entry, depth - 1))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
