//! What git needs in order to give the same answer inside the sandbox.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use subagent_runner::sandbox::Access;

use crate::core::task::resolve_path;
use crate::core::text::read_regular;

/// The settings that change what git reports and hold no secret. Each entry is the start of a
/// `section.key`.
const HARMLESS_SETTINGS: [&str; 13] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "core.whitespace",
    "diff.algorithm",
    "diff.renames",
    "init.defaultbranch",
    "safe.",
    "status.",
    "user.email",
    "user.name",
];
const MAX_INCLUDE_DEPTH: u8 = 4;

/// The work tree that holds `cwd`. A linked work tree or a submodule keeps its repository
/// elsewhere, and then those directories are returned too.
pub fn work_tree(cwd: &Path) -> Vec<PathBuf> {
    let Some(root) = cwd.ancestors().find(|dir| dir.join(".git").exists()) else {
        return Vec::new();
    };
    // Whoever can write the file `.git` can make it name any repository. So the repository counts
    // only if it also names this work tree.
    if let Some(git_dir) = path_in_file(&root.join(".git"), "gitdir:")
        && names_work_tree(&git_dir, root)
    {
        let mut directories = vec![root.to_owned(), git_dir.clone()];
        if let Some(common_dir) = path_in_file(&git_dir.join("commondir"), "")
            && git_dir.parent() == Some(&common_dir.join("worktrees"))
        {
            directories.push(common_dir);
        }
        return directories;
    }
    // Anybody can create `/tmp/.git`, so the name alone does not make a repository.
    if root.join(".git/HEAD").is_file() { vec![root.to_owned()] } else { Vec::new() }
}

/// The canonical path that follows `prefix` in a file such as `.git` or `commondir`.
fn path_in_file(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_regular(file)?;
    file.with_file_name(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

/// A linked work tree is named by the file `gitdir`, and a submodule by `core.worktree`.
fn names_work_tree(git_dir: &Path, root: &Path) -> bool {
    if path_in_file(&git_dir.join("gitdir"), "") == Some(root.join(".git")) {
        return true;
    }
    read_settings(&git_dir.join("config"), 0).iter().any(|(name, value)| {
        name == "core.worktree" && git_dir.join(value).canonicalize().is_ok_and(|tree| tree == root)
    })
}

/// A copy of the harmless settings in the user's global git configuration.
///
/// A task may not read `~/.gitconfig`, which can hold tokens. But git fails if that file exists and
/// cannot be read, so the task is pointed to the copy.
#[derive(Default)]
pub struct GlobalConfig {
    originals: Vec<PathBuf>,
    /// `None` if the user has no global configuration.
    copy: Option<PathBuf>,
    /// The global ignore and attributes files.
    files: Vec<PathBuf>,
}

impl GlobalConfig {
    /// Writes the copy into the directory `library`.
    pub fn install(library: &Path) -> io::Result<Self> {
        let Some(home) = env::home_dir() else { return Ok(Self::default()) };
        let config_home =
            env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        Self::install_from(&home, &config_home.join("git"), library)
    }

    fn install_from(home: &Path, git_config_dir: &Path, library: &Path) -> io::Result<Self> {
        let originals = [git_config_dir.join("config"), home.join(".gitconfig")];
        let originals: Vec<PathBuf> = originals.iter().flat_map(fs::canonicalize).collect();
        let mut ignore_file = git_config_dir.join("ignore");
        let mut attributes_file = git_config_dir.join("attributes");

        let mut text = String::new();
        for (name, value) in
            originals.iter().flat_map(|file| read_settings(file, MAX_INCLUDE_DEPTH))
        {
            if name == "core.excludesfile" {
                ignore_file = path_setting(&value, home);
            } else if name == "core.attributesfile" {
                attributes_file = path_setting(&value, home);
            } else if HARMLESS_SETTINGS.iter().any(|start| name.starts_with(start)) {
                let (section, key) = name.split_once('.').unwrap_or_default();
                text += &format!("[{section}]\n{key} = {value}\n");
            }
        }
        let mut files = Vec::new();
        for (key, file) in [("excludesfile", ignore_file), ("attributesfile", attributes_file)] {
            if let Ok(file) = file.canonicalize() {
                text += &format!("[core]\n{key} = \"{}\"\n", file.display());
                files.push(file);
            }
        }
        if originals.is_empty() && files.is_empty() {
            return Ok(Self::default());
        }
        let copy = library.join("gitconfig");
        fs::write(&copy, text)?;
        Ok(Self { originals, copy: Some(copy), files })
    }

    pub fn copy(&self) -> Option<&Path> {
        self.copy.as_deref()
    }

    /// The files that the copy names, which a task must be able to read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The copy, unless there is none or the task may read the originals.
    pub fn replacement(&self, access: &Access) -> Option<&Path> {
        let can_read_originals =
            !self.originals.is_empty() && self.originals.iter().all(|file| access.can_read(file));
        if can_read_originals { None } else { self.copy.as_deref() }
    }
}

/// The settings in a git configuration file, each as `section.key` and the value as it is written.
/// Included files are read too, down to `include_depth` levels.
fn read_settings(file: &Path, include_depth: u8) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    let mut section = String::new();
    for line in read_regular(file).unwrap_or_default().lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            section = header.split(']').next().unwrap_or_default().trim().to_lowercase();
        } else if let Some((key, value)) = line.split_once('=')
            && line.starts_with(char::is_alphabetic)
            && !line.ends_with('\\')
        {
            let name = format!("{section}.{}", key.trim().to_lowercase());
            let value = value.trim();
            if name == "include.path" && include_depth > 0 {
                let included = path_setting(value, file.parent().unwrap_or(file));
                settings.extend(read_settings(&included, include_depth - 1));
            }
            settings.push((name, value.to_owned()));
        }
    }
    settings
}

/// The path in a setting's value, which may be quoted, and may be relative to `base`.
fn path_setting(value: &str, base: &Path) -> PathBuf {
    resolve_path(Path::new(value.trim_matches('"')), base)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A temporary directory that holds `files`, and its canonical path.
    fn directory_with(files: &[(&str, &str)]) -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }
        (directory, root)
    }

    #[test]
    fn only_harmless_settings_are_copied() {
        for (original, copied) in [
            ("[User]\n\tName = A B\n\tsigningkey = decoy", "[user]\nname = A B\n"),
            ("[safe]\ndirectory = *", "[safe]\ndirectory = *\n"),
            ("[include]\npath = \"more\"", "[core]\neol = lf\n"),
            ("[include]\npath = .gitconfig", ""),
            ("[http]\nextraheader = decoy\n[core]\nsshcommand = decoy", ""),
            ("[status \"decoy\"]\nshort = true", ""),
            ("[user]\n# name = A\nemail = continued\\", ""),
            ("[core]\nexcludesfile = missing", ""),
            ("[core]\nexcludesFile = more", "[core]\nexcludesfile = \"HOME/more\"\n"),
        ] {
            let (_guard, home) =
                directory_with(&[(".gitconfig", original), ("more", "[core]\neol = lf")]);
            let config = GlobalConfig::install_from(&home, &home.join("git"), &home).unwrap();
            let copy = fs::read_to_string(config.copy.unwrap()).unwrap();
            assert_eq!(copy.replace(home.to_str().unwrap(), "HOME"), copied, "{original}");
        }
    }

    #[test]
    fn a_repository_elsewhere_counts_only_if_it_names_the_work_tree() {
        let link = ("tree/.git", "gitdir: ../repo/worktrees/a\n");
        let link_back = ("repo/worktrees/a/gitdir", "../../../tree/.git\n");
        let common = ("repo/worktrees/a/commondir", "../..\n");
        let foreign_common = ("repo/worktrees/a/commondir", "../../..\n");
        let submodule = ("repo/worktrees/a/config", "[core]\nworktree = ../../../tree");
        for (files, expected) in [
            (vec![("tree/.git/HEAD", "")], vec!["tree"]),
            (vec![("tree/.git/other", "")], vec![]),
            (vec![link, link_back, common], vec!["tree", "repo/worktrees/a", "repo"]),
            (vec![link, link_back, foreign_common], vec!["tree", "repo/worktrees/a"]),
            (vec![link, submodule], vec!["tree", "repo/worktrees/a"]),
            (vec![link, common], vec![]),
        ] {
            let (_guard, root) = directory_with(&files);
            let expected: Vec<PathBuf> = expected.iter().map(|name| root.join(name)).collect();
            assert_eq!(work_tree(&root.join("tree/src")), expected, "{files:?}");
        }
    }
}
