//! Manifests: TOML, JSON and JSON Lines files of tasks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Defaults;
use super::ids::Ids;
use super::secret_files::SecretFiles;
use crate::batches::item::BatchTask;
use crate::core::json::entry::{Entry, Fault, LineIndex, Tables, describe};
use crate::core::task::{Site, Task};
use crate::core::text;
use crate::core::tools::check_name;

/// Tasks are kept as text and parsed twice, to check and to run: text is a tenth of the size.
pub struct Manifest {
    path: PathBuf,
    directory: PathBuf,
    site: Site,
    /// The flags, over the manifest's defaults, over the configuration's.
    defaults: Task,
    /// Whether its own `[defaults]` hold the value of a secret.
    defaults_spell_out_a_secret: bool,
    tasks: Vec<Entry>,
}

impl Manifest {
    /// `None` if the name is not that of a manifest.
    pub fn read(path: &Path, beneath: &Defaults) -> Result<Option<Self>> {
        let split = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => super::toml::tables,
            Some("json") => json_entries,
            Some("jsonl" | "ndjson") => line_entries,
            _ => return Ok(None),
        };
        let Tables { defaults, model, tasks, tools } =
            split(&text::read(path)?).map_err(|fault| locate(path, &fault))?;
        if let Some((_, tool)) = tools.first() {
            return Err(locate(
                path,
                &tool.fault("tools belong in the file that --config names".into()),
            ));
        }
        let directory = beneath.caller.join(path.parent().unwrap_or(path));
        let defaults =
            defaults.map_or(Ok(Task::default()), |entry| parse(&entry, &directory, beneath.site));
        let defaults = defaults
            .and_then(|defaults| with_model(defaults, model))
            .map_err(|fault| locate(path, &fault))?;
        let defaults_spell_out_a_secret = defaults.spells_out_a_secret();
        let mut defaults = beneath.flags.clone().over(&defaults).over(&beneath.config);
        defaults.cwd.get_or_insert_with(|| directory.clone());
        Ok(Some(Self {
            path: path.to_owned(),
            directory,
            site: beneath.site,
            defaults,
            defaults_spell_out_a_secret,
            tasks,
        }))
    }

    pub fn count(&self) -> usize {
        self.tasks.len()
    }

    /// Finds the first fault in any task, reserves their ids, and notes where their secrets are.
    pub fn check(&self, ids: &mut Ids, secret_files: &mut SecretFiles) -> Result<()> {
        let itself = self.directory.join(self.path.file_name().unwrap_or_default());
        let check = |entry: &Entry| {
            let own = parse(entry, &self.directory, self.site)?;
            if own.spells_out_a_secret() && self.count() > 1 {
                secret_files.add_private(&itself);
            }
            let holds_its_secret = own.spells_out_a_secret() || self.defaults_spell_out_a_secret;
            let task = own.over(&self.defaults);
            task.check().map_err(|message| entry.fault(message))?;
            secret_files.add(&task, holds_its_secret.then_some(&*itself));
            match task.id {
                Some(id) if !ids.reserve(&id) => {
                    Err(entry.fault(format!("the id `{id}` is repeated")))
                }
                _ => Ok(()),
            }
        };
        self.tasks.iter().try_for_each(check).map_err(|fault| locate(&self.path, &fault))
    }

    /// The tasks of a manifest that has passed [`Self::check`].
    pub fn into_tasks(mut self) -> impl Iterator<Item = BatchTask> {
        std::mem::take(&mut self.tasks).into_iter().filter_map(move |entry| {
            let manifest_directory = Some(self.directory.clone());
            Some(BatchTask { manifest_directory, ..self.task(&entry).ok()?.into() })
        })
    }

    fn task(&self, entry: &Entry) -> Result<Task, Fault> {
        Ok(parse(entry, &self.directory, self.site)?.over(&self.defaults))
    }
}

/// The `[defaults]` and tools of a configuration file, with paths that start at its directory.
pub fn read_config(
    path: &Path,
    caller: &Path,
    site: Site,
) -> Result<(Task, BTreeMap<String, Task>)> {
    let directory = caller.join(path.parent().unwrap_or(path));
    let read = |Tables { defaults, model, tasks, tools }| {
        if let Some(task) = tasks.first() {
            return Err(task.fault("tasks belong in a manifest".into()));
        }
        let defaults =
            defaults.map_or(Ok(Task::default()), |entry| parse(&entry, &directory, site))?;
        let defaults = with_model(defaults, model)?;
        let tool = |(name, entry): (String, Entry)| {
            let mut task = parse(&entry, &directory, site)?;
            task.cwd.get_or_insert_with(|| directory.clone());
            if task.goal.is_some() && task.model.is_none() {
                task.model.clone_from(&defaults.model);
                task.base_url.clone_from(&defaults.base_url);
            }
            let checked =
                check_name(&name).map_err(|why| why.to_string()).and_then(|()| task.check());
            checked.map(|()| (name, task)).map_err(|why| entry.fault(why))
        };
        let tools = tools.into_iter().map(tool).collect::<Result<_, _>>()?;
        Ok((defaults.anchored(&directory, site), tools))
    };
    super::toml::tables(&text::read(path)?).and_then(read).map_err(|fault| locate(path, &fault))
}

/// Adds what a `[model]` table says.
fn with_model(defaults: Task, table: Option<Entry>) -> Result<Task, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        model: Option<String>,
        base_url: Option<String>,
    }
    let Some(table) = table else { return Ok(defaults) };
    let Table { model, base_url } = table.parse()?;
    Ok(defaults.over(&Task { model, base_url, ..Task::default() }))
}

fn locate(path: &Path, fault: &Fault) -> anyhow::Error {
    anyhow!("{}:{fault}", path.display())
}

fn parse(entry: &Entry, directory: &Path, site: Site) -> Result<Task, Fault> {
    let mut task: Task = entry.parse()?;
    task.cwd = task.cwd.map(|cwd| site.resolve(&cwd, directory));
    Ok(task)
}

fn json_entries(text: &str) -> Result<Tables, Fault> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Root<'a> {
        #[serde(borrow)]
        defaults: Option<&'a RawValue>,
        task: Vec<&'a RawValue>,
    }
    let whole = Entry::at(1, text);
    let root = if text.trim_start().starts_with('[') {
        let task = serde_json::from_str(text)
            .map_err(|error| Fault { line: error.line(), message: describe(&error, None) })?;
        Root { defaults: None, task }
    } else {
        whole.parse()?
    };
    let lines = LineIndex::new(text);
    let entry = |raw: &RawValue| {
        let offset = raw.get().as_ptr().addr() - text.as_ptr().addr();
        Entry::at(lines.line_at(offset), raw.get().to_owned())
    };
    Ok(Tables {
        defaults: root.defaults.map(entry),
        tasks: root.task.into_iter().map(entry).collect(),
        ..Tables::default()
    })
}

fn line_entries(text: &str) -> Result<Tables, Fault> {
    let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches(text::BOM).trim()));
    let lines = lines.filter(|(_, line)| !line.is_empty());
    Ok(Tables {
        tasks: lines.map(|(number, line)| Entry::at(number, line.to_owned())).collect(),
        ..Tables::default()
    })
}
