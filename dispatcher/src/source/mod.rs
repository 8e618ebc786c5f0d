//! Where a batch's tasks come from.

mod directory;
mod entry;
mod ids;
mod manifest;
mod stream;
mod toml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use futures_util::stream::{self as streams, BoxStream, StreamExt};

use crate::{CancellationToken, Outcome, Task};
use ids::Ids;
use manifest::Manifest;

/// A task, or the outcome of one that could not be read.
pub type Item = Result<Task, Box<Outcome>>;

enum Source {
    Scripts(Vec<PathBuf>),
    Manifest(Box<Manifest>),
    Stdin,
}

/// The tasks of a batch. Every manifest has been checked whole, so a bad one runs nothing.
pub struct Sources {
    sources: Vec<Source>,
    flags: Task,
    ids: Ids,
}

impl Sources {
    /// Opens scripts, directories of scripts, manifests, and `-` for JSON Lines on stdin. `flags`
    /// beats a manifest's defaults and yields to a task's own fields.
    pub fn open(paths: &[PathBuf], flags: Task) -> Result<Self> {
        let caller = std::env::current_dir().context("cannot tell the current directory")?;
        let flags = flags.anchored(&caller);
        let (mut sources, mut ids) = (Vec::new(), Ids::default());
        for path in paths {
            sources.push(if path == Path::new("-") {
                if sources.iter().any(|source| matches!(source, Source::Stdin)) {
                    bail!("stdin (-) is given twice");
                }
                Source::Stdin
            } else if path.is_dir() {
                Source::Scripts(directory::scripts(&caller.join(path))?)
            } else if let Some(manifest) = Manifest::read(path, &caller, &flags)? {
                manifest.check(&mut ids)?;
                Source::Manifest(Box::new(manifest))
            } else {
                Source::Scripts(vec![named_script(path, flags.cwd.as_deref())])
            });
        }
        Ok(Self { sources, flags, ids })
    }

    /// The tasks in order, each with an id. Stdin is read until it ends or `cancel` fires.
    pub fn into_stream(self, cancel: CancellationToken) -> BoxStream<'static, Item> {
        let Self { sources, flags, mut ids } = self;
        let items = streams::iter(sources).flat_map(move |source| {
            let flags = flags.clone();
            match source {
                Source::Scripts(scripts) => {
                    let task = move |script| Task { script: Some(script), ..flags.clone() };
                    streams::iter(scripts).map(task).map(Ok).boxed()
                }
                Source::Manifest(manifest) => streams::iter(manifest.into_tasks()).map(Ok).boxed(),
                Source::Stdin => stream::tasks(flags, cancel.clone()).boxed(),
            }
        });
        items.map(move |item| item.map(|task| ids.assign(task))).boxed()
    }
}

/// A script named on the command line is looked for in the task's `cwd`, and then where the
/// caller's shell would have completed it.
pub fn named_script(script: &Path, cwd: Option<&Path>) -> PathBuf {
    let only_here = cwd.is_some_and(|cwd| !cwd.join(script).exists()) && script.is_file();
    only_here.then(|| std::path::absolute(script).ok()).flatten().unwrap_or_else(|| script.into())
}
