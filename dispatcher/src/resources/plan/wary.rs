//! Planning a task that may name a path on a dead network mount, as a check of that mount does.
//! Looking at such a path must not hold up the other tasks, nor outlast the timeout.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Plan, Planner};
use crate::core::task::Task;
use subagent_runner::lock;

/// How long places that have answered are trusted to answer again.
const FRESH: Duration = Duration::from_millis(200);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

impl Planner {
    /// The detour through another thread costs a tenth of a shell task, so it is spared one that
    /// names only the places that the last one did.
    pub async fn plan_warily(self: &Arc<Self>, task: Task) -> Result<Plan> {
        let places = places(&task);
        if lock(&self.answered)
            .as_ref()
            .is_some_and(|(at, known)| *known == places && at.elapsed() < FRESH)
        {
            return self.plan(task);
        }
        let (planner, patience) = (Arc::clone(self), task.limits().timeout.max(LEAST_PATIENCE));
        let planning =
            tokio::time::timeout(patience, tokio::task::spawn_blocking(move || planner.plan(task)));
        let plan = planning.await.context("a path that the task names does not answer")??;
        *lock(&self.answered) = Some((Instant::now(), places));
        plan
    }
}

fn places(task: &Task) -> Vec<PathBuf> {
    let directories =
        task.cwd.as_deref().into_iter().chain(task.script.as_deref().and_then(Path::parent));
    let grants = task
        .allow_read
        .iter()
        .chain(&task.allow_write)
        .chain(&task.allow_socket)
        .map(PathBuf::as_path);
    let words =
        task.args.iter().map(Path::new).chain(task.env.iter().chain(&task.secret).map(Path::new));
    let words = words.filter(|word| word.as_os_str().as_encoded_bytes().contains(&b'/'));
    directories.chain(grants).chain(words).map(Path::to_owned).collect()
}
