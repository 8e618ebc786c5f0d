//! Whether a task may run in a fork of a warm Python. In doubt, it starts cold.

use std::path::{Path, PathBuf};

use super::Plan;
use super::programs::Lookup;
use crate::core::task::{Language, ResolvedTask};

/// Variables that the loader, libc, OpenSSL or Python read as they start, by how their names begin.
const READ_AT_START: &str = "PYTHON __PYVENV TMPDIR LD_ GLIBC_ MALLOC_ GCONV_ LOCPATH OPENSSL_";
/// These choose the interpreter and its packages, which outlive the task and its limits.
const CHOOSE_THE_INSTALLATION: &str = "PATH HOME VIRTUAL_ENV PYENV_VERSION";
/// A secret is set only after the start, when it is too late for these.
const CHOOSE_THE_LOCALE: &str = "LANG LC_ TZ";
/// A fork is charged for the preloaded modules, which must not be what takes it over its limit.
const MIN_MEMORY: u64 = 64 << 20;
/// Near the kernel's limit on one argument, only `execve` can tell whether the task may start.
const MAX_WORD_BYTES: usize = 100 << 10;

/// `sys.path[0]` for a task that may start warm.
pub fn first_path(plan: &Plan, lookup: &Lookup, has_parent: bool) -> Option<PathBuf> {
    let Plan { task, invocation, .. } = plan;
    let program = &invocation.program;
    if task.cold || !invocation.is_plain_source || !program.is_python || !is_ordinary(task) {
        return None;
    }
    // An interpreter outlives the task and its limits. So only the owner may choose an unusual one,
    // and no task may have been able to change it.
    let usual = [lookup.interpreter(Language::Python).ok(), lookup.program("python3")];
    let is_trusted = !has_parent
        || program.path.parent() == Some(Path::new("/usr/bin"))
        || usual.iter().flatten().any(|usual| usual.path == program.path);
    if !is_trusted || plan.writable_by_lineage.reach_into(&program.files) {
        return None;
    }
    Some(
        invocation.script.as_deref().and_then(Path::parent).map(Path::to_owned).unwrap_or_default(),
    )
}

/// Whether a fork can give the task its variables, arguments and memory as a new process would.
fn is_ordinary(task: &ResolvedTask) -> bool {
    let is_among =
        |name: &str, starts: &str| starts.split(' ').any(|start| name.starts_with(start));
    let changes_the_start =
        |name: &str| is_among(name, READ_AT_START) || is_among(name, CHOOSE_THE_INSTALLATION);
    let mut secrets = task.secrets.iter().map(|secret| &secret.name);
    if task.env.iter().any(|variable| changes_the_start(&variable.name))
        || secrets.any(|name| changes_the_start(name) || is_among(name, CHOOSE_THE_LOCALE))
    {
        return false;
    }
    let of_args = task.work.args().iter().map(|word| word.len() + size_of::<usize>());
    let of_env = task.env.iter().map(|variable| variable.to_string().len());
    task.limits.memory >= MIN_MEMORY && of_args.chain(of_env).sum::<usize>() < MAX_WORD_BYTES
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_reads_as_it_starts_makes_a_task_cold() {
        for (field, value, may_be_warm) in [
            ("env", json!(["REGION=eu", "TZ=UTC"]), true),
            ("env", json!(["PYTHONHASHSEED=1"]), false),
            ("env", json!(["HOME"]), false),
            ("secret", json!(["TOKEN=decoy"]), true),
            ("secret", json!(["TZ=UTC"]), false),
            ("memory", json!("64M"), true),
            ("memory", json!("63M"), false),
            ("args", json!(["x".repeat(MAX_WORD_BYTES)]), false),
        ] {
            let task = ResolvedTask::of_json(json!({"code": "", field: value}));
            assert_eq!(is_ordinary(&task), may_be_warm, "{field}");
        }
    }
}
