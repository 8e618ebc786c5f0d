//! Where tasks come from: scripts, directories, manifests and stdin.

mod defaults;
mod directory;
mod ids;
mod manifest;
mod secret_files;
mod select;
mod stream;
mod toml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
pub use defaults::Defaults;
use futures_util::stream::{self as streams, BoxStream, StreamExt};
use globset::Glob;
pub(crate) use ids::Ids;
use manifest::Manifest;
use secret_files::SecretFiles;
use tokio_util::sync::CancellationToken;

pub use super::item::{BatchTask, Item, id_of};
use crate::core::task::Task;
use crate::core::text;
use crate::resources::stdin::Stdin;

enum Source {
    /// Each path is as its task is to have it.
    Scripts(Vec<PathBuf>),
    Manifest(Box<Manifest>),
    Stdin,
}

/// The tasks of a batch. Every manifest has been checked whole, so a bad one runs nothing.
pub struct Sources {
    sources: Vec<Source>,
    defaults: Arc<Defaults>,
    ids: Ids,
    secret_files: SecretFiles,
    /// The lines of `--each`.
    targets: Option<Arc<[String]>>,
    only: Vec<Glob>,
}

impl Sources {
    /// Opens scripts, directories of scripts, manifests, and `-` for JSON Lines on stdin.
    pub fn open(paths: &[PathBuf], defaults: Defaults) -> Result<Self> {
        let mut all = Self {
            sources: Vec::new(),
            defaults: defaults.into(),
            ids: Ids::default(),
            secret_files: SecretFiles::default(),
            targets: None,
            only: Vec::new(),
        };
        for path in paths {
            let source = all.open_one(path)?;
            all.sources.push(source);
        }
        Ok(all)
    }

    fn open_one(&mut self, path: &Path) -> Result<Source> {
        let defaults = &self.defaults;
        if path == Path::new("-") {
            self.check_stdin_is_free()?;
            Ok(Source::Stdin)
        } else if path.is_dir() {
            Ok(Source::Scripts(directory::scripts(&defaults.caller.join(path))?))
        } else if let Some(manifest) = Manifest::read(path, defaults)? {
            manifest.check(&mut self.ids, &mut self.secret_files)?;
            Ok(Source::Manifest(Box::new(manifest)))
        } else {
            Ok(Source::Scripts(Vec::from_iter(defaults.script(path, Task::default()).script)))
        }
    }

    /// Whether tasks will be read from stdin.
    pub fn reads_stdin(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, Source::Stdin))
    }

    fn check_stdin_is_free(&self) -> Result<()> {
        ensure!(!self.reads_stdin(), "stdin (-) is given twice");
        Ok(())
    }

    /// Runs each task once for each line of a file, or of stdin for `-`, as its last argument.
    pub fn each(&mut self, file: &Path) -> Result<()> {
        let text = if file == Path::new("-") {
            self.check_stdin_is_free()?;
            text::read_all(Stdin, "stdin")?
        } else {
            text::read(file)?
        };
        let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        self.targets = Some(lines.map(str::to_owned).collect());
        Ok(())
    }

    /// Leaves out the tasks whose ids match none of the globs, if there are any.
    pub fn only(&mut self, globs: &[Glob]) {
        self.only = globs.to_vec();
    }

    /// How many tasks there are, if that is known before they have been read.
    pub fn count(&self) -> Option<usize> {
        let tasks = self.count_as_written().filter(|_| self.only.is_empty())?;
        Some(tasks * self.targets.as_ref().map_or(1, |targets| targets.len()))
    }

    fn count_as_written(&self) -> Option<usize> {
        let counts = self.sources.iter().map(|source| match source {
            Source::Scripts(scripts) => Some(scripts.len()),
            Source::Manifest(manifest) => Some(manifest.count()),
            Source::Stdin => None,
        });
        counts.sum()
    }

    /// The tasks in order, each with an id. Stdin is read until it ends, or soon after `cancel`.
    pub fn into_stream(self, cancel: CancellationToken) -> BoxStream<'static, Item> {
        let count = self.count_as_written();
        let Self { sources, defaults, mut ids, secret_files, targets, only } = self;
        let mut withheld = secret_files.into_withheld(&defaults.apply(Task::default()), count);
        let mut with_withheld =
            move |one: BatchTask| BatchTask { withheld: withheld.up_to(&one.task), ..one };
        let of_source = move |source: Source| source.into_stream(Arc::clone(&defaults), &cancel);
        let items = streams::iter(sources).flat_map(of_source);
        let mut items = items.map(move |item| item.map(&mut with_withheld)).boxed();
        if let Some(targets) = targets {
            items =
                items.flat_map(move |item| select::for_each(item, Arc::clone(&targets))).boxed();
        }
        items = items.map(move |item| item.map(|one| ids.assign(one))).boxed();
        if only.is_empty() { items } else { select::only(items, &only) }
    }
}

impl Source {
    fn into_stream(
        self,
        defaults: Arc<Defaults>,
        cancel: &CancellationToken,
    ) -> BoxStream<'static, Item> {
        match self {
            Self::Scripts(scripts) => {
                let task = move |script| Task { script, ..defaults.apply(Task::default()) };
                streams::iter(scripts).map(move |script| Ok(task(Some(script)).into())).boxed()
            }
            Self::Manifest(manifest) => streams::iter(manifest.into_tasks()).map(Ok).boxed(),
            Self::Stdin => stream::tasks(defaults, cancel.clone()).boxed(),
        }
    }
}
