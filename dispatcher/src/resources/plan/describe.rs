//! A plan as `--dry-run` shows it.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::{Value, json};
use subagent_runner::sandbox::Network;

use super::Plan;

impl Plan {
    /// The command, limits and effective grants, for `--dry-run`.
    pub fn describe(&self) -> Value {
        fn texts(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
            items.into_iter().map(|item| item.as_ref().to_string_lossy().into_owned()).collect()
        }
        let (task, limits) = (&self.task, self.task.limits());
        let command = texts(self.invocation.words(Path::new(""), &task.args));
        let command: Vec<String> = command.iter().map(|word| self.mask.text(word)).collect();
        let sandbox = self.sandbox.as_ref().map(|sandbox| {
            json!({
                "read": task.read.unwrap_or_default(),
                "allow_read": texts(sandbox.access.also_readable()),
                "allow_write": texts(&self.writable),
                "allow_socket": texts(&sandbox.sockets),
                "ignore_denied": task.ignore_denied,
                "watch": sandbox.variant.watches_files,
                "allow_net": match &sandbox.network {
                    Network::Only(list) if !list.is_empty() => list.iter().map(ToString::to_string).collect(),
                    network => Value::from(*network == Network::Open),
                },
            })
        });
        let mut described = json!({
            "id": task.name(),
            "command": command,
            "cwd": self.cwd.to_string_lossy(),
            "env": texts(self.environment.names()),
            "limits": {
                "timeout": limits.timeout.as_secs_f64(),
                "grace": limits.grace.as_secs_f64(),
                "idle_timeout": task.idle_timeout.map(|span| span.0.as_secs_f64()),
                "memory": limits.memory,
                "cpu_time": limits.cpu_time.map(|time| time.as_secs_f64()),
                "processes": limits.processes,
                "max_output": task.max_output(),
                "max_file": limits.max_file,
                "max_result": task.max_result(),
                "max_calls": task.max_calls(),
            },
            "allow_tool": self.tools.listed(),
            "sandbox": sandbox.unwrap_or(Value::Bool(false)),
        });
        if task.goal.is_some() {
            described["model"] = json!({
                "model": task.model,
                "base_url": task.base_url,
                "with": task.with,
                "max_turns": task.max_turns(),
                "max_tokens": task.max_tokens,
                "max_summary": task.max_summary(),
            });
        }
        described
    }
}
