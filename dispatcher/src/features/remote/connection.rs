//! The near side: one `ssh`, and the tasks that are out on it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use subagent_runner::lock;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Connector;
use super::login::Login;
use super::message::{FromHost, PULSE_INTERVAL, SILENCE_TIMEOUT, ToHost, line};
use super::packed::{Portable, SentScripts};
use crate::core::finish::{Draft, Failure, MAX_QUICK_BYTES, Printed};
use crate::core::log::Log;
use crate::core::mask::Mask;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::ResolvedTask;
use crate::core::text;
use crate::resources::blocking;
use crate::resources::queue::Permit;
use crate::resources::secrets::Secrets;

/// An outcome can come with a log that holds an oversized result, which JSON then escapes.
const MAX_LINE_BYTES: usize = 4 * text::MAX_INPUT_BYTES as usize;

/// Dropping it closes the far side's stdin, which ends that.
pub struct Connection {
    outgoing: mpsc::UnboundedSender<ToHost>,
    sent: Arc<Mutex<Sent>>,
    secrets: Arc<Secrets>,
}

/// What has been sent on a connection.
#[derive(Default)]
struct Sent {
    /// By number, the tasks whose ends are awaited.
    waiting: HashMap<u64, oneshot::Sender<(Outcome, Option<Log>)>>,
    last_number: u64,
    scripts: SentScripts,
    is_lost: bool,
}

/// Stops a task on the far side when it is dropped, unless the task has ended.
struct StopOnDrop<'a> {
    connection: &'a Connection,
    number: u64,
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        if lock(&self.connection.sent).waiting.contains_key(&self.number) {
            let _ = self.connection.outgoing.send(ToHost::Cancel(self.number));
        }
    }
}

impl Connection {
    pub fn new(login: Login, connector: &Connector, permit: Permit) -> Self {
        let (outgoing, queued) = mpsc::unbounded_channel();
        let _ = outgoing.send(ToHost::Begin(connector.settings));
        let sent = Arc::<Mutex<Sent>>::default();
        let connection =
            Self { outgoing, sent: Arc::clone(&sent), secrets: Arc::clone(&connector.secrets) };
        tokio::spawn(async move {
            let Login { ssh, stdin, stdout } = login;
            tokio::select! {
                () = send_all(queued, stdin) => {}
                () = receive_all(stdout, &sent) => {}
            }
            *lock(&sent) = Sent { is_lost: true, ..Sent::default() };
            ssh.end().await;
            drop(permit);
        });
        connection
    }

    pub async fn run(
        &self,
        task: ResolvedTask,
        manifest_directory: Option<PathBuf>,
        cancel: &CancellationToken,
    ) -> Result<Draft, Failure> {
        let id = task.id.clone();
        let sent = Arc::clone(&self.sent);
        let secrets = Arc::clone(&self.secrets);
        let gathering = blocking::look_up(task.limits, cancel, move || {
            let has_been_sent = |script: &_| lock(&sent).scripts.contains(script);
            Portable::gather(task, manifest_directory.as_deref(), &secrets, has_been_sent)
        });
        let portable = gathering.await?.map_err(Failure::not_started)?;

        let (report_end, mut ended) = oneshot::channel();
        let number = self.send(portable, report_end)?;
        let stop = StopOnDrop { connection: self, number };
        let ending = match cancel.run_until_cancelled(&mut ended).await {
            Some(ending) => ending,
            None => {
                drop(stop);
                ended.await
            }
        };
        let (outcome, log) = ending
            .map_err(|_| Failure::new(Status::Unknown, "the connection was lost while it ran"))?;
        // The far side has masked both.
        let printed = log.map_or(Printed::Nothing, Printed::Log);
        Ok(Draft { outcome: Outcome { id, ..outcome }, mask: Mask::default(), printed })
    }

    /// Returns the task's number.
    fn send(
        &self,
        portable: Portable,
        report_end: oneshot::Sender<(Outcome, Option<Log>)>,
    ) -> Result<u64, Failure> {
        let mut sent = lock(&self.sent);
        if sent.is_lost {
            return Err(Failure::not_started("the connection was lost before it started"));
        }
        sent.last_number += 1;
        let number = sent.last_number;
        sent.waiting.insert(number, report_end);
        // This is done under the lock, so that a script is sent before any task that relies on that.
        let _ = self.outgoing.send(ToHost::Run(number, portable.pack(&mut sent.scripts)));
        Ok(number)
    }
}

/// Returns when the connection has been dropped.
async fn send_all(mut queued: mpsc::UnboundedReceiver<ToHost>, mut stdin: Sender) {
    let mut last_sent = 0;
    loop {
        let message = match timeout(PULSE_INTERVAL, queued.recv()).await {
            Ok(Some(message)) => message,
            Ok(None) => return,
            Err(_) => ToHost::Pulse { last_sent },
        };
        if let ToHost::Run(number, _) = message {
            last_sent = number;
        }
        if stdin.write_all(line(&message).as_bytes()).await.is_err() {
            // What the far side has already said is still read.
            return std::future::pending().await;
        }
    }
}

/// Returns when the far side has gone, or has fallen silent.
async fn receive_all(mut stdout: BufReader<Receiver>, sent: &Mutex<Sent>) {
    let mut line = Vec::new();
    while let Ok(Ok(bytes @ [_, ..])) = timeout(SILENCE_TIMEOUT, stdout.fill_buf()).await
        && line.len() < MAX_LINE_BYTES
    {
        let length = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
        line.extend_from_slice(&bytes[..length]);
        stdout.consume(length);
        if line.ends_with(b"\n") {
            let whole = std::mem::take(&mut line);
            let is_slow = whole.len() > MAX_QUICK_BYTES;
            if let Ok(message) =
                blocking::run_if(is_slow, move || serde_json::from_slice(&whole)).await
            {
                lock(sent).receive(message);
            }
        }
    }
}

impl Sent {
    fn receive(&mut self, message: FromHost) {
        match message {
            FromHost::Ended(number, outcome, log) => {
                if let Some(waiting) = self.waiting.remove(&number) {
                    let _ = waiting.send((*outcome, log));
                }
            }
            FromHost::Pulse { last_sent, running } => {
                self.waiting.retain(|number, _| *number > last_sent || running.contains(number));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn dropping_a_task_asks_the_far_side_to_stop_it() {
        let (outgoing, mut queued) = mpsc::unbounded_channel();
        let connection = Connection { outgoing, sent: Arc::default(), secrets: Arc::default() };
        let (task, never) = (ResolvedTask::of_json(json!({"code": ""})), CancellationToken::new());
        {
            let running = pin!(connection.run(task, None, &never));
            tokio::select! {
                _ = running => panic!("no outcome has come"),
                message = queued.recv() => assert!(matches!(message, Some(ToHost::Run(1, _)))),
            }
        }
        assert!(matches!(queued.try_recv(), Ok(ToHost::Cancel(1))));
    }

    #[test]
    fn a_pulse_gives_up_only_the_tasks_that_were_lost() {
        let mut sent = Sent::default();
        sent.waiting.extend((1..=3).map(|number| (number, oneshot::channel().0)));
        sent.receive(FromHost::Pulse { last_sent: 2, running: vec![2] });
        assert_eq!([1, 2, 3].map(|number| sent.waiting.contains_key(&number)), [false, true, true]);
    }
}
