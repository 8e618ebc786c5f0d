//! Whether a task may run in a fork of a warm Python. In doubt, it starts cold.

use std::path::{Path, PathBuf};

use super::Plan;
use super::programs::Lookup;
use crate::core::task::Language;

/// Variables that the loader, libc, OpenSSL or Python read as they start, by how their names begin.
const READ_AT_START: &str = "PYTHON __PYVENV TMPDIR LD_ GLIBC_ MALLOC_ GCONV_ LOCPATH OPENSSL_";
/// These choose the interpreter and its packages, which outlive the task and its limits.
const CHOOSE_THE_INSTALLATION: &str = "PATH HOME VIRTUAL_ENV PYENV_VERSION";
/// A secret is set only after the start, when it is too late for these.
const CHOOSE_THE_LOCALE: &str = "LANG LC_ TZ";
/// A fork is charged for the preloaded modules, which must not be what takes it over its limit.
const LEAST_MEMORY: u64 = 64 << 20;
/// Near the kernel's limit on one argument, only `execve` can tell whether the task may start.
const MOST_WORD_BYTES: usize = 100 << 10;

/// `sys.path[0]` for a task that may start warm.
pub fn first_path(plan: &Plan, lookup: &Lookup) -> Option<PathBuf> {
    let Plan { task, invocation, .. } = plan;
    let program = &invocation.program;
    if task.cold == Some(true) || !invocation.is_plain_source || !program.is_python {
        return None;
    }
    let names_any = |entries: &[String], starts: &str| {
        entries.iter().any(|entry| starts.split(' ').any(|start| entry.starts_with(start)))
    };
    let changes_the_start = names_any(&task.secret, CHOOSE_THE_LOCALE)
        || [READ_AT_START, CHOOSE_THE_INSTALLATION]
            .iter()
            .any(|starts| names_any(&task.env, starts) || names_any(&task.secret, starts));

    // Whoever may grant anything may also choose the interpreter.
    let usual = [lookup.interpreter(Language::Python).ok(), lookup.program("python3")];
    let is_trusted = task.origin.is_none()
        || program.path.parent() == Some(Path::new("/usr/bin"))
        || usual.iter().flatten().any(|usual| usual.path == program.path);
    let is_writable = plan.may_write_any_of(&program.files);

    let word_bytes = task.args.iter().map(|word| word.len() + size_of::<usize>());
    let word_bytes: usize = word_bytes.chain(task.env.iter().map(String::len)).sum();
    let is_ordinary = task.limits().memory >= LEAST_MEMORY && word_bytes < MOST_WORD_BYTES;
    let directory = invocation.script.as_deref().and_then(Path::parent);
    (is_trusted && is_ordinary && !is_writable && !changes_the_start)
        .then(|| directory.map(Path::to_owned).unwrap_or_default())
}
