//! Tasks that arrive on stdin as JSON Lines, and start as they arrive.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, Stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::Defaults;
use crate::batches::item::{Item, unread_input};
use crate::core::json::entry::{Entry, given_id};
use crate::core::task::Task;
use crate::features::context::Rejection;
use crate::resources::stdin::stdin_lines;

/// After a cancellation, tasks that have been written are still owed an outcome. So stdin is read
/// on until it pauses this long.
const MAX_PAUSE_AFTER_CANCEL: Duration = Duration::from_millis(50);
/// An endless stream is given up after this long.
const MAX_READING_AFTER_CANCEL: Duration = Duration::from_secs(1);

type Line = (usize, io::Result<String>);

struct Reader {
    lines: mpsc::Receiver<Line>,
    defaults: Arc<Defaults>,
    cancel: CancellationToken,
    cancelled_at: Option<Instant>,
}

/// If stdin is given up before its end, the last item says so.
pub fn tasks(defaults: Arc<Defaults>, cancel: CancellationToken) -> impl Stream<Item = Item> {
    let reader = Reader { lines: stdin_lines(), defaults, cancel, cancelled_at: None };
    stream::unfold(Some(reader), |reader| async move {
        let mut reader = reader?;
        match reader.next_line().await {
            Ok(line) => Some((parse(line?, &reader.defaults), Some(reader))),
            Err(unread) => Some((Err(unread), None)),
        }
    })
}

impl Reader {
    /// `None` is the end of stdin.
    async fn next_line(&mut self) -> Result<Option<Line>, Rejection> {
        if let Some(line) = self.cancel.run_until_cancelled(self.lines.recv()).await {
            return Ok(line);
        }
        if self.cancelled_at.get_or_insert_with(Instant::now).elapsed() > MAX_READING_AFTER_CANCEL {
            return Err(unread_input());
        }
        timeout(MAX_PAUSE_AFTER_CANCEL, self.lines.recv()).await.map_err(|_| unread_input())
    }
}

fn parse((number, line): Line, defaults: &Defaults) -> Item {
    let reject = |id: Option<String>, why: String| {
        let id = id.unwrap_or_else(|| format!("line-{number}"));
        Rejection::new(&id, format_args!("stdin:{number}: {why}"))
    };
    let line = line.map_err(|error| reject(None, error.to_string()))?;
    let task = Entry::at(number, &line).parse::<Task>().map_err(|fault| fault.message);
    let task = task.map(|task| defaults.apply(task)).and_then(|task| task.check().map(|()| task));
    task.map(Into::into).map_err(|why| reject(given_id(&line), why))
}
