//! A plan as `--dry-run` shows it.

use std::ffi::OsStr;
use std::path::Path;

use serde_json::{Value, json};
use subagent_runner::sandbox::Network;

use super::{Plan, Sandbox};
use crate::core::task::{GoalOptions, Limits};

impl Plan {
    /// The command, limits and effective grants.
    pub fn describe(&self) -> Value {
        let task = &self.task;
        let command = texts(self.invocation.words(Path::new(""), task.work.args()));
        let command: Vec<String> = command.iter().map(|word| self.mask.text(word)).collect();
        let mut described = json!({
            "id": task.id,
            "command": command,
            "cwd": self.cwd.to_string_lossy(),
            "env": texts(self.environment.names()),
            "limits": describe_limits(task.limits),
            "allow_tool": self.tools.listed(),
            "sandbox": self.sandbox.as_ref().map_or(false.into(), |it| self.describe_sandbox(it)),
        });
        if task.work.is_goal() {
            described["model"] = describe_model(&task.goal_options);
        }
        described
    }

    fn describe_sandbox(&self, sandbox: &Sandbox) -> Value {
        let network = match &sandbox.network {
            Network::Open => Value::Bool(true),
            Network::Only(hosts) if hosts.is_empty() => Value::Bool(false),
            Network::Only(hosts) => hosts.iter().map(ToString::to_string).collect(),
        };
        json!({
            "read": self.task.grants.read,
            "allow_read": texts(sandbox.access.also_readable()),
            "allow_write": texts(&self.writable.0),
            "allow_socket": texts(&sandbox.sockets),
            "ignore_denied": self.task.grants.ignore_denied,
            "watch": sandbox.variant.watches_files,
            "allow_net": network,
        })
    }
}

fn describe_limits(limits: Limits) -> Value {
    // There is no `..` here, so a new limit cannot be left out.
    let Limits {
        timeout,
        grace,
        idle_timeout,
        memory,
        cpu_time,
        processes,
        max_output,
        max_file,
        max_disk,
        max_result,
        max_calls,
    } = limits;
    json!({
        "timeout": timeout.as_secs_f64(),
        "grace": grace.as_secs_f64(),
        "idle_timeout": idle_timeout.map(|time| time.as_secs_f64()),
        "memory": memory,
        "cpu_time": cpu_time.map(|time| time.as_secs_f64()),
        "processes": processes,
        "max_output": max_output,
        "max_file": max_file,
        "max_disk": max_disk,
        "max_result": max_result,
        "max_calls": max_calls,
    })
}

fn describe_model(options: &GoalOptions) -> Value {
    json!({
        "model": options.model,
        "base_url": options.base_url,
        "with": options.with,
        "max_turns": options.max_turns,
        "max_tokens": options.max_tokens,
        "max_summary": options.max_summary_chars(),
    })
}

fn texts(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<String> {
    items.into_iter().map(|item| item.as_ref().to_string_lossy().into_owned()).collect()
}
