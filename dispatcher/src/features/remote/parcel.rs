//! A task, with all that it needs of the machine that it was written on.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::core::task::Task;
use crate::core::task::{is_abstract_socket, resolve_path, variable};
use crate::resources::plan::{script, secrets};

const LARGEST_SCRIPT: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    task: Task,
    script: Option<Script>,
}

/// A script that travels. Its task can read those from the same directory, as it could at home.
#[derive(Serialize, Deserialize)]
struct Script {
    directory: usize,
    number: usize,
    /// In Base64, the first time.
    bytes: Option<String>,
}

impl Parcel {
    /// `sent` numbers the scripts that this connection has carried, and their directories.
    pub fn pack(mut task: Task, sent: &mut HashMap<PathBuf, usize>) -> Result<Self> {
        ensure!(task.goal.is_none(), "a goal cannot run on another host");
        let start = task.manifest_directory.clone().unwrap_or_else(|| ".".into());
        let given = task.cwd.as_ref().map(|cwd| resolve_path(cwd, &start));
        let here = given.filter(|cwd| cwd.is_dir()).unwrap_or(start);
        task.secret = task
            .secret
            .iter()
            .map(|entry| secrets::variable(entry, &here))
            .collect::<Result<_>>()?;
        let variables = task.env.iter().filter_map(|entry| variable(entry));
        task.env = variables
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect();
        task.cwd.take_if(|cwd| Some(&*cwd) == task.manifest_directory.as_ref());
        // With no `cwd` they would start at the host's home, and `.` would open all of that.
        let mut grants = task.allow_read.iter().chain(&task.allow_write).chain(&task.allow_socket);
        let is_relative = |path: &&PathBuf| {
            path.is_relative() && !path.starts_with("~") && !is_abstract_socket(path)
        };
        if let Some(path) = grants.find(is_relative).filter(|_| task.cwd.is_none()) {
            bail!("on a host, the grant {} needs an absolute path, ~/ or a `cwd`", path.display());
        }
        // Nothing is numbered as sent unless the task can be.
        serde_json::to_writer(std::io::sink(), &task)
            .context("a path or an argument is not UTF-8")?;

        // A compiled program was built for this machine, so the host runs its own.
        let local = task.script.as_ref().map(|script| resolve_path(script, &here));
        let local = local.filter(|path| {
            path.is_file() && !script::head(path).is_ok_and(|head| script::is_compiled(&head))
        });
        let script = local.map(|path| {
            let bytes = (!sent.contains_key(&path)).then(|| read(&path)).transpose()?;
            let [directory, number] = [path.with_file_name(""), path].map(|path| {
                let next = sent.len();
                *sent.entry(path).or_insert(next)
            });
            anyhow::Ok(Script { directory, number, bytes })
        });
        Ok(Self { script: script.transpose()?, task })
    }

    pub fn id(&self) -> String {
        self.task.name()
    }

    /// Puts a script that has travelled under `store`, with the name that it had.
    pub fn unpack(self, store: &Path) -> Result<Task> {
        let mut task = Task { secrets_are_values: true, ..self.task };
        if let Some((Script { directory, number, bytes }, script)) =
            self.script.zip(task.script.as_mut())
        {
            let readable = store.join(directory.to_string());
            let directory = readable.join(number.to_string());
            task.allow_read.push(readable);
            *script = directory.join(script.file_name().context("the script has no name")?);
            if let Some(bytes) = bytes {
                let storing = || {
                    fs::create_dir_all(&directory)?;
                    fs::write(&*script, BASE64_STANDARD.decode(bytes)?)?;
                    anyhow::Ok(fs::set_permissions(&*script, fs::Permissions::from_mode(0o700))?)
                };
                storing().context("cannot store the script on the host")?;
            }
        }
        Ok(task)
    }
}

fn read(script: &Path) -> Result<String> {
    ensure!(
        script.metadata()?.len() <= LARGEST_SCRIPT,
        "the script is over {} MiB",
        LARGEST_SCRIPT >> 20
    );
    let bytes = fs::read(script).with_context(|| format!("cannot read {}", script.display()))?;
    Ok(BASE64_STANDARD.encode(bytes))
}
