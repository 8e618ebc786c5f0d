//! Tasks that arrive on stdin as JSON Lines, and start as they arrive.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_util::stream::{self, Stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::entry::Entry;
use super::{Defaults, Item};
use crate::text::{Stdin, read_line};
use crate::{CancellationToken, Outcome, Status, Task};

/// How many lines are read ahead of the tasks that run.
const READ_AHEAD: usize = 16;
/// After a cancellation, tasks that have been written are still owed an outcome. Stdin is read on
/// until it pauses this long, but an endless stream is given up.
const LAST_PAUSE: Duration = Duration::from_millis(50);
const LAST_READING: Duration = Duration::from_secs(1);

pub fn tasks(defaults: Arc<Defaults>, cancel: CancellationToken) -> impl Stream<Item = Item> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    // A read of stdin cannot be cancelled, so it must not be on a thread that the runtime awaits.
    thread::spawn(move || {
        let mut stdin = io::BufReader::new(Stdin);
        for number in 1.. {
            let item = match read_line(&mut stdin) {
                Ok(None) => return,
                Ok(Some(line)) if line.is_empty() => continue,
                Ok(Some(line)) => parse(&Entry::at(number, line), &defaults),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    Err(refuse(None, number, &error.to_string()))
                }
                Err(error) => {
                    return drop(sender.blocking_send(Err(refuse(
                        None,
                        number,
                        &error.to_string(),
                    ))));
                }
            };
            if sender.blocking_send(item).is_err() {
                return;
            }
        }
    });
    stream::unfold(
        (receiver, cancel, None),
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
    )
}

fn parse(entry: &Entry, defaults: &Defaults) -> Item {
    #[derive(Deserialize)]
    struct Named {
        id: String,
    }
    let task = entry.parse::<Task>().map(|task| defaults.apply(task));
    let checked = task.and_then(|task| task.check().map(|()| task).map_err(|why| entry.fault(why)));
    checked.map_err(|fault| {
        refuse(entry.parse::<Named>().ok().map(|named| named.id), fault.line, &fault.message)
    })
}

fn refuse(id: Option<String>, line: usize, why: &str) -> Box<Outcome> {
    let id = id.unwrap_or_else(|| format!("line-{line}"));
    Box::new(Outcome::because(&id, Status::NotStarted, format_args!("stdin:{line}: {why}")))
}
