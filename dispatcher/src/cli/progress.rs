//! The progress bar that a person sees while the table's rows are collected.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use subagent_dispatcher::{Batch, Health};
use tokio::runtime::Runtime;

/// Clears the bar when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn show(count: Option<usize>, batch: &mut Batch, runtime: &Runtime) -> Self {
        let (bar, template) = match count {
            Some(count) => (
                ProgressBar::new(count as u64),
                "{spinner} [{bar:30}] {pos}/{len}  {elapsed}  {msg}",
            ),
            None => (ProgressBar::no_length(), "{spinner} {pos} done  {elapsed}  {msg}"),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style.progress_chars("=> "));
        }
        // The library's own ticker panics if it cannot start a thread.
        let ticking = bar.clone();
        runtime.spawn(async move {
            while !ticking.is_finished() {
                ticking.tick();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        let shown = bar.clone();
        let problems = AtomicU64::new(0);
        batch.on_end = Arc::new(move |outcome| {
            if outcome.health() != Health::Healthy {
                shown.set_message(format!(
                    "{} not healthy",
                    problems.fetch_add(1, Ordering::Relaxed) + 1
                ));
            }
            shown.inc(1);
        });
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
