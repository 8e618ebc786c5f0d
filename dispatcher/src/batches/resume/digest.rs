//! What identifies a task from one run of a resumable batch to the next.
//!
//! A digest is stored and its inputs are not, so the way in which it is made can never change. A new
//! field may enter it only for tasks that set that field.
//!
//! It covers what a task does, and not its limits or grants: raising a timeout after a failure must
//! not repeat the tasks that succeeded. Of a secret it covers only the name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::core::json::Json;
use crate::core::task::{Adapter, Language, Secret, Task, Variable, resolve_path};
use crate::resources::store::Digest;

/// A larger script is told apart by its size and time, and not by its content.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// Makes the digests of one run.
#[derive(Default)]
pub struct Digests {
    /// How many identical tasks the run has had, since each of them is work of its own.
    repeats: HashMap<Digest, u32>,
    /// Each file is read once, so that an edit during the run does not split the batch.
    files: HashMap<PathBuf, Digest>,
}

struct Fields(Sha256);

impl Fields {
    fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.0.update(name);
        self.0.update((value.len() as u64).to_be_bytes());
        self.0.update(value);
    }

    fn add_json(&mut self, name: &str, value: &impl Serialize) {
        self.add(name, Json::of(value).as_str());
    }
}

impl Digests {
    /// Call it for each task, in order. It reads the task's script, and so may block.
    pub fn next(&mut self, task: &Task, label: &str, host: Option<&str>) -> Digest {
        let content = self.of_content(task, label, host);
        let repeat = *self.repeats.entry(content).and_modify(|count| *count += 1).or_default();
        finish(Sha256::new().chain_update(content.0).chain_update(repeat.to_be_bytes()))
    }

    fn of_content(&mut self, task: &Task, label: &str, host: Option<&str>) -> Digest {
        let cwd = task.cwd.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
        let mut fields = Fields(Sha256::new());
        fields.add("label", label);
        if let Some(host) = host {
            fields.add("host", host);
        }
        fields.add("cwd", self.of_file(cwd.clone()).0);
        if let Some(script) = &task.script {
            fields.add("script", self.of_file(resolve_path(script, &cwd)).0);
        }
        if let Some(code) = &task.code {
            fields.add("code", code);
        }
        if let Some(goal) = &task.goal {
            fields.add_json("goal", &(goal, &task.context, &task.model, task.with));
            if let Some(script) = &task.verify {
                fields.add("verify", self.of_file(resolve_path(script, &cwd)).0);
            }
        }
        for arg in &task.args {
            fields.add("arg", arg.as_encoded_bytes());
        }
        if let Some(input) = &task.input {
            fields.add("input", input.as_str());
        }
        if let Some(schema) = &task.schema {
            fields.add("schema", schema.source().as_str());
        }
        if let Some(language) = task.language.filter(|&language| language != Language::Python) {
            fields.add_json("language", &language);
        }
        if let Some(adapter) = task.adapter.filter(|&adapter| adapter != Adapter::Json) {
            fields.add_json("adapter", &adapter);
        }
        let variables = task.env.iter().map(|entry| Variable::parse(entry));
        let values = variables.filter_map(|one| Some((one.name.clone(), one.current_value()?)));
        for (name, value) in values.collect::<BTreeMap<_, _>>() {
            fields.add("env", name);
            fields.add("value", value.as_encoded_bytes());
        }
        for name in BTreeSet::from_iter(task.secret.iter().map(|entry| Secret::parse(entry).name)) {
            fields.add("secret", name);
        }
        finish(fields.0)
    }

    /// It covers where the path really leads and, for a regular file, what that holds.
    fn of_file(&mut self, path: PathBuf) -> Digest {
        *self.files.entry(path).or_insert_with_key(|path| {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let hasher =
                Sha256::new().chain_update(real.as_os_str().as_encoded_bytes()).chain_update([0]);
            finish(hasher.chain_update(content(&real).unwrap_or_default()))
        })
    }
}

fn content(script: &Path) -> Option<Vec<u8>> {
    let metadata = script.metadata().ok().filter(|metadata| metadata.is_file())?;
    if metadata.len() <= MAX_HASHED_BYTES {
        return std::fs::read(script).ok();
    }
    let modified = metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(format!("{} {}", metadata.len(), modified.as_nanos()).into_bytes())
}

fn finish(hasher: Sha256) -> Digest {
    let hash = hasher.finalize();
    Digest(std::array::from_fn(|index| hash[index]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn digest(digests: &mut Digests, mut fields: Value) -> u128 {
        fields["cwd"] = "/".into();
        let task = serde_json::from_str(&fields.to_string()).unwrap();
        u128::from_be_bytes(digests.next(&task, "a", None).0)
    }

    fn first(fields: Value) -> u128 {
        digest(&mut Digests::default(), fields)
    }

    /// Version 0.2.0 stored these two.
    #[test]
    fn a_digest_is_made_as_it_always_was() {
        let code = json!({
            "code": "x", "language": "sh", "args": ["1"], "input": [2], "schema": {}, "adapter": "exit",
            "env": ["B=2", "A=1"], "secret": ["S=decoy"],
        });
        assert_eq!(first(code), 0xde67e6e97ddc806f6beecfb3ebf9bec7);
        assert_eq!(
            first(json!({"goal": "g", "context": "c", "model": "openai/m"})),
            0x3587126b722543ae54658157d4fcdf92
        );
    }

    #[test]
    fn limits_grants_and_the_values_of_secrets_are_left_out() {
        let plain = first(json!({"code": "x", "secret": ["S=1"]}));
        let changed = json!({"code": "x", "secret": ["S=2"], "timeout": 9, "allow_net": true});
        assert_eq!(first(changed), plain);
        assert_ne!(first(json!({"code": "y", "secret": ["S=1"]})), plain);
    }

    #[test]
    fn identical_tasks_have_digests_of_their_own() {
        let mut digests = Digests::default();
        let mut next = || digest(&mut digests, json!({"code": "x"}));
        assert_ne!(next(), next());
    }
}
