//! Where tasks come from, and the layers of defaults beneath them.

mod directory;
mod entry;
mod ids;
mod manifest;
mod stream;
mod toml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::stream::{self as streams, BoxStream, StreamExt};
use globset::{Glob, GlobMatcher};

use crate::core::outcome::{Outcome, Status};
use crate::core::task::{NetGrant, Site, Task};
use crate::core::text;
pub(crate) use entry::{Entry, given_id, parse_object};
pub(crate) use ids::Ids;
use manifest::Manifest;
use tokio_util::sync::CancellationToken;

/// A task, or the outcome of one that could not be read.
pub type Item = Result<Task, Box<Outcome>>;

/// The id that an item's outcome has, or will have.
pub fn id_of(item: &Item) -> String {
    item.as_ref().map_or_else(|outcome| outcome.id.clone(), Task::name)
}

/// The host that an item's outcome has, or will have.
pub(crate) fn host_of(item: &Item) -> Option<String> {
    item.as_ref().map_or_else(|outcome| outcome.host.clone(), Task::host_name)
}

/// What fills in a task's fields. A manifest's `[defaults]` go between these two.
#[derive(Clone, Default)]
pub struct Defaults {
    flags: Task,
    config: Task,
    tools: BTreeMap<String, Task>,
    caller: PathBuf,
    site: Site,
}

impl Defaults {
    /// `config` is a TOML file with `[defaults]` and `[tool.NAME]` tables.
    pub fn new(flags: Task, config: Option<&Path>, site: Site) -> Result<Self> {
        let caller = std::env::current_dir().context("cannot tell the current directory")?;
        let (config, tools) = config
            .map(|path| manifest::read_config(path, &caller, site))
            .transpose()?
            .unwrap_or_default();
        let mut flags = flags;
        // Among flags, order means nothing.
        flags.allow_net.sort_by_key(|grant| matches!(grant, NetGrant::All(_)));
        flags.cwd = flags.cwd.map(|cwd| site.resolve(&cwd, &caller));
        let start =
            flags.cwd.clone().filter(|_| site == Site::Here).unwrap_or_else(|| caller.clone());
        Ok(Self { flags: flags.anchored(&start, site), config, tools, caller, site })
    }

    /// The configuration's tools, and those of `NAME=SCRIPT` flags. No defaults apply to them: each
    /// has only the grants that its own table gives it.
    pub fn tools(&self, flags: &[String]) -> Result<BTreeMap<String, Task>> {
        let mut tools = self.tools.clone();
        for flag in flags {
            let (name, script) = flag.split_once('=').context("--tool takes NAME=SCRIPT")?;
            crate::features::tools::check_name(name)?;
            tools.insert(
                name.to_owned(),
                Task {
                    script: Some(script.into()),
                    cwd: Some(self.caller.clone()),
                    ..Task::default()
                },
            );
        }
        Ok(tools)
    }

    /// Gives every task these arguments, before its own.
    #[must_use]
    pub fn with_args(mut self, args: Vec<std::ffi::OsString>) -> Self {
        self.flags.args = args;
        self
    }

    /// Fills in a task that is in no manifest.
    pub fn apply(&self, task: Task) -> Task {
        task.over(&self.flags).over(&self.config)
    }

    /// The task for a script on the command line. The script is looked for in the task's `cwd`, and
    /// then where the caller's shell would have completed it.
    pub fn script(&self, script: &Path, rest: Task) -> Task {
        let task = self.apply(rest);
        let only_here =
            task.cwd.as_ref().is_some_and(|cwd| !cwd.join(script).exists()) && script.is_file();
        Task {
            script: Some(if only_here { self.caller.join(script) } else { script.into() }),
            ..task
        }
    }
}

enum Source {
    Scripts(Vec<PathBuf>),
    Manifest(Box<Manifest>),
    Stdin,
}

/// The tasks of a batch. Every manifest has been checked whole, so a bad one runs nothing.
pub struct Sources {
    sources: Vec<Source>,
    defaults: Arc<Defaults>,
    ids: Ids,
    targets: Option<Arc<[String]>>,
    only: Vec<GlobMatcher>,
}

impl Sources {
    /// Opens scripts, directories of scripts, manifests, and `-` for JSON Lines on stdin.
    pub fn open(paths: &[PathBuf], defaults: Defaults) -> Result<Self> {
        let mut all = Self {
            sources: Vec::new(),
            defaults: defaults.into(),
            ids: Ids::default(),
            targets: None,
            only: Vec::new(),
        };
        for path in paths {
            let source = if path == Path::new("-") {
                all.claim_stdin().map(|()| Source::Stdin)?
            } else if path.is_dir() {
                Source::Scripts(directory::scripts(&all.defaults.caller.join(path))?)
            } else if let Some(manifest) = Manifest::read(path, &all.defaults)? {
                manifest.check(&mut all.ids)?;
                Source::Manifest(Box::new(manifest))
            } else {
                Source::Scripts(vec![path.clone()])
            };
            all.sources.push(source);
        }
        Ok(all)
    }

    /// Whether tasks will be read from stdin.
    pub fn reads_stdin(&self) -> bool {
        self.sources.iter().any(|source| matches!(source, Source::Stdin))
    }

    fn claim_stdin(&self) -> Result<()> {
        if self.reads_stdin() { bail!("stdin (-) is given twice") } else { Ok(()) }
    }

    /// Runs each task once for each line of a file, or of stdin for `-`, as its last argument.
    pub fn each(&mut self, file: &Path) -> Result<()> {
        let text = match file.to_str() {
            Some("-") => self.claim_stdin().and_then(|()| text::read_all(text::Stdin, "stdin"))?,
            _ => text::read(file)?,
        };
        let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        self.targets = Some(lines.map(str::to_owned).collect());
        Ok(())
    }

    /// Leaves out the tasks whose ids match none of the globs, if there are any.
    pub fn only(&mut self, globs: &[Glob]) {
        self.only = globs.iter().map(Glob::compile_matcher).collect();
    }

    /// How many tasks there are, if that is known before they have been read.
    pub fn count(&self) -> Option<usize> {
        let counts = self.sources.iter().map(|source| match source {
            Source::Scripts(scripts) => Some(scripts.len()),
            Source::Manifest(manifest) => Some(manifest.count()),
            Source::Stdin => None,
        });
        let tasks = counts.sum::<Option<usize>>().filter(|_| self.only.is_empty())?;
        Some(tasks * self.targets.as_ref().map_or(1, |targets| targets.len()))
    }

    /// The tasks in order, each with an id. Stdin is read until it ends, or soon after `cancel`.
    pub fn into_stream(self, cancel: CancellationToken) -> BoxStream<'static, Item> {
        let Self { sources, defaults, mut ids, targets, only } = self;
        let items = streams::iter(sources).flat_map(move |source| {
            let defaults = Arc::clone(&defaults);
            match source {
                Source::Scripts(scripts) => streams::iter(scripts)
                    .map(move |script| Ok(defaults.script(&script, Task::default())))
                    .boxed(),
                Source::Manifest(manifest) => streams::iter(manifest.into_tasks()).map(Ok).boxed(),
                Source::Stdin => stream::tasks(defaults, cancel.clone()).boxed(),
            }
        });
        let items = match targets {
            Some(targets) => {
                items.flat_map(move |item| for_each_target(item, Arc::clone(&targets))).boxed()
            }
            None => items.boxed(),
        };
        let items = items.map(move |item| item.map(|task| ids.assign(task))).boxed();
        if only.is_empty() { items } else { matching(items, only) }
    }
}

/// A glob that matches nothing, beside others that do, is an outcome: it may be a mistyped check.
fn matching(items: BoxStream<'static, Item>, globs: Vec<GlobMatcher>) -> BoxStream<'static, Item> {
    let mut globs: Vec<_> = globs.into_iter().map(|glob| (glob, false)).collect();
    let items = items.map(Some).chain(streams::iter([None])).flat_map(move |item| {
        streams::iter(match item {
            Some(Ok(task)) => {
                let matches = globs.iter_mut().filter(|(glob, _)| glob.is_match(task.name()));
                Vec::from_iter(
                    (matches.map(|(_, was_used)| *was_used = true).count() > 0).then_some(Ok(task)),
                )
            }
            Some(refused) => vec![refused],
            None if globs.iter().all(|(_, was_used)| !was_used) => Vec::new(),
            None => {
                let unused = globs
                    .iter()
                    .filter(|(_, was_used)| !was_used)
                    .map(|(glob, _)| glob.glob().glob());
                unused
                    .map(|glob| {
                        Err(Outcome::because(glob, Status::NotStarted, "--only matches no task")
                            .into())
                    })
                    .collect()
            }
        })
    });
    items.boxed()
}

fn for_each_target(item: Item, targets: Arc<[String]>) -> BoxStream<'static, Item> {
    let Ok(task) = item else { return streams::iter([item]).boxed() };
    let tasks = (0..targets.len()).map(move |index| {
        let mut task = task.clone();
        (task.label, task.id) = (Some(format!("{}:{}", task.name(), targets[index])), None);
        task.args.push(targets[index].clone().into());
        Ok(task)
    });
    streams::iter(tasks).boxed()
}
