//! The files that belong to a program: its libraries, its packages and its version manager.
//!
//! They are found by reading the installation, and not by asking the interpreter, which would run
//! code outside the sandbox and double the time of a single Python task.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::script;
use crate::core::text::read_regular;

/// A prefix is the directory above a program's `bin`, such as `/usr`. A task may read only these
/// parts of it, because a prefix such as `~/.cargo` also holds credentials.
const PREFIX_PARTS: [&str; 3] = ["lib", "lib64", "libexec"];
/// The further parts of a prefix that Python and Node need.
const INTERPRETER_PARTS: [&str; 4] = ["bin", "pyvenv.cfg", "ssl", "conda-meta"];
/// The files in which version managers such as pyenv and asdf look up the version to run.
const VERSION_FILES: [&str; 4] =
    [".python-version", ".node-version", ".ruby-version", ".tool-versions"];

#[derive(Debug)]
pub struct Program {
    /// What to execute.
    pub path: PathBuf,
    /// A directory that a shim would have put first on `PATH`.
    pub path_prefix: Option<PathBuf>,
    /// Whether it is the Python binary itself. A shim or a wrapper script is not, because it may
    /// choose a different Python for each task.
    pub is_python: bool,
    /// Canonical paths that it needs to read.
    pub files: Vec<PathBuf>,
}

impl Program {
    pub fn at(mut path: PathBuf, environment: &Environment, cwd: &Path) -> Self {
        let mut files = Vec::new();
        let mut path_prefix = None;
        if let Some(manager) =
            path.parent().filter(|dir| dir.ends_with("shims")).and_then(Path::parent)
        {
            files.push(manager.to_owned());
            let directories = cwd.ancestors().chain(environment.get("HOME").map(Path::new));
            files.extend(directories.flat_map(|directory| parts_of(directory, &VERSION_FILES)));
            if let Some(real) = behind_pyenv_shim(&path, manager, environment, cwd) {
                path_prefix = real.parent().map(Path::to_owned);
                path = real;
            }
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let mut prefixes = Vec::from_iter(prefix_of(&real));
        let is_named_python = is_named(&real, "python") || is_named(&real, "pypy");
        if is_named_python {
            prefixes.extend(virtual_environment(&path));
            files.extend(python_packages(&prefixes, environment));
        }
        let is_interpreter = is_named_python || is_named(&real, "node");
        for prefix in &prefixes {
            files.extend(parts_of(prefix, &PREFIX_PARTS));
            if is_interpreter {
                files.extend(parts_of(prefix, &INTERPRETER_PARTS));
            }
        }
        let is_python =
            is_named_python && script::head(&real).is_ok_and(|head| script::is_compiled(&head));
        let mut files: Vec<PathBuf> = files.iter().flat_map(fs::canonicalize).collect();
        files.push(real);
        // A path inside another one adds nothing. Sorting puts it right after that one.
        files.sort_unstable();
        files.dedup_by(|file, kept| file.starts_with(kept));
        Self { path, path_prefix, is_python, files }
    }
}

/// The paths of those `names` that exist in `directory`. Symbolic links are left out, because
/// anybody may have made one, and it may lead anywhere.
pub fn parts_of(directory: &Path, names: &[&str]) -> Vec<PathBuf> {
    let paths = names.iter().map(|name| directory.join(name));
    paths.filter(|path| path.symlink_metadata().is_ok_and(|file| !file.is_symlink())).collect()
}

/// Whether the file's name begins with `start`, as `python3.12` begins with `python`.
pub fn is_named(program: &Path, start: &str) -> bool {
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn prefix_of(program: &Path) -> Option<PathBuf> {
    program.parent().filter(|directory| directory.ends_with("bin"))?.parent().map(Path::to_owned)
}

/// The program that a pyenv shim would run. Running it directly saves the shim's 80 ms. `None`
/// leaves the choice to the shim, which also understands `system` and abbreviated versions.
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
    let mut packages = match environment.get("HOME") {
        Some(home) => site_directories(&Path::new(home).join(".local")),
        None => Vec::new(),
    };
    let mut sites = packages.clone();
    for prefix in prefixes {
        sites.extend(site_directories(prefix));
        // For the system's Python, pip installs under `/usr/local`.
        if prefix == Path::new("/usr") {
            sites.extend(site_directories(Path::new("/usr/local")));
        }
    }
    for file in sites.iter().flat_map(|site| entries(site)) {
        packages.extend(editable_sources(&file));
    }
    packages
}

/// Where packages may be installed under `prefix`, such as `lib/python3.12/site-packages`.
fn site_directories(prefix: &Path) -> Vec<PathBuf> {
    entries(&prefix.join("lib"))
        .filter(|path| is_named(path, "python"))
        .flat_map(|version| [version.join("site-packages"), version.join("dist-packages")])
        .collect()
}

/// The source paths that a file in a site directory adds to Python's search. A `.pth` file lists
/// them one to a line. An `__editable__` module from setuptools has them in its `MAPPING`.
fn editable_sources(file: &Path) -> Vec<PathBuf> {
    let is_path_file = file.extension().is_some_and(|extension| extension == "pth");
    if !is_path_file && !is_named(file, "__editable__") {
        return Vec::new();
    }
    let text = read_regular(file).unwrap_or_default();
    let names: Vec<&str> = if is_path_file {
        text.lines().filter(|line| !line.starts_with("import") && !line.starts_with('#')).collect()
    } else {
        let mapping = text.lines().filter(|line| line.starts_with("MAPPING"));
        mapping.flat_map(|line| line.split('\'')).filter(|part| part.starts_with('/')).collect()
    };
    names
        .into_iter()
        .filter(|name| !name.trim().is_empty())
        .map(|name| file.with_file_name(name.trim_end()))
        .flat_map(|path| [path.with_extension("py"), path])
        .filter(|path| holds_python(path, 2))
        .collect()
}

/// Whether `path` is a Python file, or has one at most `depth` levels below it.
///
/// A task may be able to write to a site directory. Without this check, it could put `~/.ssh` in a
/// `.pth` file, and the next task could read that directory.
fn holds_python(path: &Path, depth: u8) -> bool {
    let has_extension = path.extension().is_some_and(|extension| extension == "py");
    if has_extension && path.is_file() && !path.is_symlink() {
        return true;
    }
    depth > 0 && entries(path).any(|entry| holds_python(&entry, depth - 1))
}

/// The paths in a directory. One that cannot be listed has none.
fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editable_install_opens_only_directories_that_hold_python() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        for file in ["source/package/a.py", "keys/id_decoy"] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        for (name, text, expected) in [
            ("a.pth", "# note\n\nsource\nROOT/keys\n", vec!["source"]),
            (
                "__editable__a.py",
                "MAPPING = {'a': 'ROOT/source/package/a'}",
                vec!["source/package/a.py"],
            ),
            ("__editable__b.py", "MAPPING = {'b': 'ROOT/keys'}", vec![]),
            ("notes.txt", "source\n", vec![]),
        ] {
            fs::write(root.join(name), text.replace("ROOT", root.to_str().unwrap())).unwrap();
            let expected: Vec<PathBuf> = expected.iter().map(|path| root.join(path)).collect();
            assert_eq!(editable_sources(&root.join(name)), expected, "{name}");
        }
    }
}
