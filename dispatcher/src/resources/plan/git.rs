//! What git needs in order to give the same answer inside the sandbox.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use subagent_runner::sandbox::Access;

use crate::core::task::resolve_path;
use crate::core::text::read_regular;

/// Settings that change what git reports and hold no secret, by the start of `section.key`.
const HARMLESS: &str = "core.autocrlf core.eol core.filemode core.ignorecase core.quotepath \
    core.whitespace diff.algorithm diff.renames init.defaultbranch safe. status. user.email user.name";

/// The work tree that holds `cwd` and, for a linked one or a submodule, its repository.
pub fn work_tree(cwd: &Path) -> Vec<PathBuf> {
    let Some(root) = cwd.ancestors().find(|dir| dir.join(".git").exists()) else {
        return Vec::new();
    };
    let follow = |file: PathBuf, prefix: &str| {
        file.with_file_name(read_regular(&file)?.strip_prefix(prefix)?.trim()).canonicalize().ok()
    };
    // Whoever can write `.git` can name any repository, so that must name this work tree in turn.
    let points_back = |own: &PathBuf| {
        let mut trees = settings(&own.join("config"), 0)
            .into_iter()
            .filter(|(name, _)| name == "core.worktree");
        follow(own.join("gitdir"), "").is_some_and(|link| link == root.join(".git"))
            || trees.any(|(_, tree)| own.join(tree).canonicalize().is_ok_and(|tree| tree == root))
    };
    let own = follow(root.join(".git"), "gitdir:").filter(points_back);
    let common = own.as_ref().and_then(|own| {
        follow(own.join("commondir"), "")
            .filter(|common| own.parent() == Some(&common.join("worktrees")))
    });
    // Anybody can make `/tmp/.git`.
    let is_repository = own.is_some() || root.join(".git/HEAD").is_file();
    [is_repository.then(|| root.to_owned()), own, common].into_iter().flatten().collect()
}

/// git dies if it cannot read `~/.gitconfig`, which may hold tokens. Tasks get a copy of its
/// harmless settings.
#[derive(Default)]
pub struct GlobalConfig {
    originals: Vec<PathBuf>,
    copy: PathBuf,
    /// The global ignore and attributes files.
    files: Vec<PathBuf>,
}

impl GlobalConfig {
    pub fn install(library: &Path) -> Result<Self> {
        let Some(home) = env::home_dir() else { return Ok(Self::default()) };
        let directory =
            env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from).join("git");
        let originals = [directory.join("config"), home.join(".gitconfig")];
        let originals: Vec<PathBuf> = originals.iter().flat_map(fs::canonicalize).collect();
        let mut files = [
            ("excludesfile", directory.join("ignore")),
            ("attributesfile", directory.join("attributes")),
        ];

        let mut copy = String::new();
        for (name, value) in originals.iter().flat_map(|original| settings(original, 4)) {
            let (section, key) = name.split_once('.').unwrap_or_default();
            if let Some((_, file)) =
                files.iter_mut().find(|file| (section, key) == ("core", file.0))
            {
                *file = resolve_path(Path::new(value.trim_matches('"')), &home);
            } else if HARMLESS.split_whitespace().any(|start| name.starts_with(start)) {
                copy += &format!("[{section}]\n{key} = {value}\n");
            }
        }
        let files =
            files.into_iter().filter_map(|(key, file)| Some((key, file.canonicalize().ok()?)));
        let (keys, files): (Vec<&str>, Vec<PathBuf>) = files.unzip();
        for (key, file) in keys.iter().zip(&files) {
            copy += &format!("[core]\n{key} = \"{}\"\n", file.display());
        }
        if originals.is_empty() && files.is_empty() {
            return Ok(Self::default());
        }
        let path = library.join("gitconfig");
        fs::write(&path, copy).context("cannot write to the scratch directory")?;
        Ok(Self { originals, copy: path, files })
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The copy, unless there is none or the task may read the originals.
    pub fn replacement(&self, access: &Access) -> Option<&Path> {
        let has_originals =
            !self.originals.is_empty() && self.originals.iter().all(|file| access.can_read(file));
        Some(&*self.copy).filter(|copy| !has_originals && !copy.as_os_str().is_empty())
    }
}

/// `section.key` and the value as written, for each line of a file and of those that it includes.
fn settings(file: &Path, depth: u8) -> Vec<(String, String)> {
    let (mut settings, mut section) = (Vec::new(), String::new());
    for line in read_regular(file).unwrap_or_default().lines().map(str::trim) {
        if let Some(header) = line.strip_prefix('[') {
            section = header.split(']').next().unwrap_or_default().trim().to_lowercase();
        } else if let Some((key, value)) = line.split_once('=')
            && line.starts_with(char::is_alphabetic)
            && !line.ends_with('\\')
        {
            let (name, value) = (format!("{section}.{}", key.trim().to_lowercase()), value.trim());
            if name == "include.path" && depth > 0 {
                let included =
                    resolve_path(Path::new(value.trim_matches('"')), file.parent().unwrap_or(file));
                settings.extend(self::settings(&included, depth - 1));
            }
            settings.push((name, value.to_owned()));
        }
    }
    settings
}
