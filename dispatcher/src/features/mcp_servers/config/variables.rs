//! Where the values that the file only refers to come from: `${NAME}`, and `envFile`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::core::task::resolve_path;
use crate::core::text;

/// An editor keeps a project's MCP file in one of these directories of the project.
const EDITOR_DIRECTORIES: [&str; 5] = [".cursor", ".gemini", ".kiro", ".roo", ".vscode"];

#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// The project that the file belongs to, or else the dispatcher's working directory.
    workspace: PathBuf,
}

impl Variables {
    /// `file` is an absolute path.
    pub fn for_file(file: &Path) -> Result<Self> {
        let is_editors = |found: &&Path| EDITOR_DIRECTORIES.iter().any(|it| found.ends_with(it));
        let project = file.parent().filter(is_editors).and_then(Path::parent);
        // The file in a home directory serves every project.
        let workspace = match project.filter(|&it| Some(it) != std::env::home_dir().as_deref()) {
            Some(project) => project.to_owned(),
            None => std::env::current_dir()?,
        };
        Ok(Self { workspace })
    }

    /// Replaces the editors' own variables, and those of the environment.
    pub fn expand(&self, text: &str) -> Result<String> {
        let text = text.replace("${workspaceFolder}", &self.workspace.to_string_lossy());
        text::expand(&text.replace("${userHome}", "${HOME}"))
    }

    /// The place that an `envFile` names.
    pub fn locate(&self, path: &str) -> Result<PathBuf> {
        Ok(resolve_path(self.expand(path)?.as_ref(), &self.workspace))
    }
}

/// Reads a dotenv file. An error never quotes it.
pub fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>> {
    let text = text::read(path)?;
    dotenvy::from_read_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|why| {
        let start = match why {
            dotenvy::Error::LineParse(faulty, _) => text.find(faulty.trim_end()),
            _ => None,
        };
        let line = match start {
            Some(start) => format!("line {}", text[..start].matches('\n').count() + 1),
            None => "a line".to_owned(),
        };
        anyhow!("{}: {line} is not NAME=VALUE; quote a value that has spaces", path.display())
    })
}
