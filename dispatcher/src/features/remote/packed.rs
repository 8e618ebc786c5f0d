//! A task on its way to another host, with all that it needs of the machine that it comes from.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::core::task::{ResolvedTask, SecretSource, Work, is_abstract_socket, resolve_path};
use crate::core::text::MAX_INPUT_BYTES;
use crate::resources::plan::script;
use crate::resources::secrets::Secrets;

const MAX_SCRIPT_BYTES: u64 = 16 << 20;
/// What a message adds to its task and its script.
const ENVELOPE_BYTES: usize = 1000;

/// A task that names nothing on this machine any more, except perhaps its script.
pub struct Portable {
    task: Box<RawValue>,
    /// The script's path here and, unless it has been sent before, its bytes in Base64.
    script: Option<(PathBuf, Option<String>)>,
}

/// The form in which a task is sent.
#[derive(Serialize, Deserialize)]
pub struct PackedTask<Task = ResolvedTask> {
    task: Task,
    script: Option<PackedScript>,
}

/// A task can read the scripts that came from its own script's directory, as it could at home.
#[derive(Serialize, Deserialize)]
struct PackedScript {
    directory: usize,
    number: usize,
    /// In Base64, the first time that the script is sent.
    bytes: Option<String>,
}

/// Numbers for the scripts that a connection has carried, and for their directories.
#[derive(Default)]
pub struct SentScripts(HashMap<PathBuf, usize>);

impl SentScripts {
    pub fn contains(&self, script: &Path) -> bool {
        self.0.contains_key(script)
    }

    fn number(&mut self, path: PathBuf) -> usize {
        let next = self.0.len();
        *self.0.entry(path).or_insert(next)
    }
}

impl Portable {
    /// Reads the task's secrets, variables and script. It blocks.
    pub fn gather(
        mut task: ResolvedTask,
        manifest_directory: Option<&Path>,
        secrets: &Secrets,
        has_been_sent: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        ensure!(!task.work.is_goal(), "a goal cannot run on another host");
        // Files are looked for in `cwd` if this machine has that directory too.
        let start = manifest_directory.unwrap_or(Path::new("."));
        let cwd = task.cwd.as_ref().map(|cwd| resolve_path(cwd, start));
        let here = cwd.filter(|cwd| cwd.is_dir()).unwrap_or_else(|| start.into());

        for secret in &mut task.secrets {
            secret.source = SecretSource::Value(secrets.value(secret, &here)?);
        }
        task.env.retain_mut(|variable| {
            variable.value = variable.current_value().map(|value| value.display().to_string());
            variable.value.is_some()
        });
        if task.cwd.as_deref() == manifest_directory {
            task.cwd = None;
        }
        check_grants(&task)?;

        let script = match local_script(&task.work, &here) {
            Some(path) if has_been_sent(&path) => Some((path, None)),
            Some(path) => Some((path.clone(), Some(encode(&path)?))),
            None => None,
        };
        let task = to_raw_value(&task).context("a path or an argument is not UTF-8")?;
        let script_bytes =
            script.as_ref().and_then(|(_, bytes)| bytes.as_ref()).map_or(0, String::len);
        ensure!(
            task.get().len() + script_bytes + ENVELOPE_BYTES <= MAX_INPUT_BYTES as usize,
            "with its script, the task is over {} MiB, which is too much to send",
            MAX_INPUT_BYTES >> 20
        );
        Ok(Self { task, script })
    }

    /// The task as JSON. Its script counts as sent from now on.
    pub fn pack(self, sent: &mut SentScripts) -> Box<RawValue> {
        let script = self.script.map(|(path, bytes)| PackedScript {
            bytes: bytes.filter(|_| !sent.contains(&path)),
            directory: sent.number(path.with_file_name("")),
            number: sent.number(path),
        });
        to_raw_value(&PackedTask { task: self.task, script }).unwrap_or_default()
    }
}

/// Without a `cwd`, a relative grant would start at the host's home, and `.` would open all of that.
fn check_grants(task: &ResolvedTask) -> Result<()> {
    let grants = &task.grants;
    let mut paths = grants.allow_read.iter().chain(&grants.allow_write).chain(&grants.allow_socket);
    let is_relative =
        |path: &&PathBuf| path.is_relative() && !path.starts_with("~") && !is_abstract_socket(path);
    if task.cwd.is_none()
        && let Some(path) = paths.find(is_relative)
    {
        bail!("on a host, the grant {} needs an absolute path, ~/ or a `cwd`", path.display());
    }
    Ok(())
}

/// The script to send. A compiled program was built for this machine, so the host runs its own.
fn local_script(work: &Work, here: &Path) -> Option<PathBuf> {
    let Work::Script { path, .. } = work else { return None };
    let path = resolve_path(path, here);
    let is_compiled = || script::head(&path).is_ok_and(|head| script::is_compiled(&head));
    (path.is_file() && !is_compiled()).then_some(path)
}

fn encode(script: &Path) -> Result<String> {
    let max_mebibytes = MAX_SCRIPT_BYTES >> 20;
    ensure!(script.metadata()?.len() <= MAX_SCRIPT_BYTES, "the script is over {max_mebibytes} MiB");
    let bytes = fs::read(script).with_context(|| format!("cannot read {}", script.display()))?;
    Ok(BASE64_STANDARD.encode(bytes))
}

impl PackedTask {
    /// On the far side, puts the task's script under `store`, with the name that it had. It blocks.
    pub fn unpack(json: &RawValue, store: &Path) -> Result<ResolvedTask> {
        let Self { mut task, script } =
            serde_json::from_str(json.get()).context("the host cannot read the task")?;
        if let (Some(script), Work::Script { path, .. }) = (script, &mut task.work) {
            let readable = store.join(script.directory.to_string());
            let name = path.file_name().context("the script has no name")?;
            *path = readable.join(script.number.to_string()).join(name);
            task.grants.allow_read.push(readable);
            if let Some(bytes) = script.bytes {
                store_script(path, &bytes).context("cannot store the script on the host")?;
            }
        }
        Ok(task)
    }
}

fn store_script(path: &Path, base64: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, BASE64_STANDARD.decode(base64)?)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o700))?)
}
