//! Tasks that arrive on stdin as JSON Lines, and start as they arrive.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use tokio::time::{Instant, timeout};

use super::entry::{Entry, given_id};
use super::{Defaults, Item};
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::core::text;
use tokio_util::sync::CancellationToken;

/// After a cancellation, tasks that have been written are still owed an outcome. Stdin is read on
/// until it pauses this long, but an endless stream is given up.
const LAST_PAUSE: Duration = Duration::from_millis(50);
const LAST_READING: Duration = Duration::from_secs(1);

pub fn tasks(defaults: Arc<Defaults>, cancel: CancellationToken) -> impl Stream<Item = Item> {
    let lines = stream::unfold(
        (text::stdin_lines(), cancel, None),
        |(mut receiver, cancel, mut cancelled_at)| async move {
            let item = match cancel.run_until_cancelled(receiver.recv()).await {
                Some(item) => item,
                None if cancelled_at.get_or_insert_with(Instant::now).elapsed() > LAST_READING => {
                    None
                }
                None => timeout(LAST_PAUSE, receiver.recv()).await.ok()?,
            };
            Some((item?, (receiver, cancel, cancelled_at)))
        },
    );
    lines.map(move |(number, line)| match line {
        Ok(line) => parse(&Entry::at(number, line), &defaults),
        Err(error) => Err(refuse(None, number, &error.to_string())),
    })
}

fn parse(entry: &Entry, defaults: &Defaults) -> Item {
    let task = entry.parse::<Task>().map(|task| defaults.apply(task));
    let checked = task.and_then(|task| task.check().map(|()| task).map_err(|why| entry.fault(why)));
    checked.map_err(|fault| refuse(given_id(&entry.json), fault.line, &fault.message))
}

fn refuse(id: Option<String>, line: usize, why: &str) -> Box<Outcome> {
    let id = id.unwrap_or_else(|| format!("line-{line}"));
    Box::new(Outcome::because(&id, Status::NotStarted, format_args!("stdin:{line}: {why}")))
}
