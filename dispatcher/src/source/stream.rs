//! Tasks that arrive on stdin as JSON Lines, and start as they arrive.

use std::io::{self, BufRead, Read};
use std::thread;

use futures_util::stream::{self, Stream};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::Item;
use super::entry::Entry;
use crate::text::{BOM, MOST_INPUT_BYTES};
use crate::{CancellationToken, Outcome, Status, Task};

/// How many lines are read ahead of the tasks that run.
const READ_AHEAD: usize = 16;

pub fn tasks(flags: Task, cancel: CancellationToken) -> impl Stream<Item = Item> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD);
    // A read of stdin cannot be cancelled, so it must not be on a thread that the runtime awaits.
    thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        for number in 1.. {
            let item = match read_line(&mut stdin) {
                Ok(None) => return,
                Ok(Some(line)) if line.is_empty() => continue,
                Ok(Some(line)) => parse(&Entry::at(number, line), &flags),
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
    stream::unfold((receiver, cancel), |(mut receiver, cancel)| async {
        let item = match cancel.run_until_cancelled(receiver.recv()).await {
            Some(item) => item,
            // What has been read already is still owed an outcome.
            None => {
                receiver.close();
                receiver.recv().await
            }
        };
        Some((item?, (receiver, cancel)))
    })
}

/// The next line, trimmed. After `InvalidData` the reader stands at the line that follows.
pub(crate) fn read_line(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    if reader.take(MOST_INPUT_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);
    if line.len() as u64 > MOST_INPUT_BYTES && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
        return Err(invalid(format!("the line is longer than {} MiB", MOST_INPUT_BYTES >> 20)));
    }
    let line = str::from_utf8(&line).map_err(|error| invalid(error.to_string()))?;
    Ok(Some(line.trim_start_matches(BOM).trim().to_owned()))
}

fn parse(entry: &Entry, flags: &Task) -> Item {
    #[derive(Deserialize)]
    struct Named {
        id: String,
    }
    let task = entry.parse::<Task>().map(|task| task.over(flags));
    let checked = task.and_then(|task| task.check().map(|()| task).map_err(|why| entry.fault(why)));
    checked.map_err(|fault| {
        refuse(entry.parse::<Named>().ok().map(|named| named.id), fault.line, &fault.message)
    })
}

fn refuse(id: Option<String>, line: usize, why: &str) -> Box<Outcome> {
    let id = id.unwrap_or_else(|| format!("line-{line}"));
    Box::new(Outcome::because(&id, Status::NotStarted, format_args!("stdin:{line}: {why}")))
}
