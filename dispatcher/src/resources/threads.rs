//! Threads for work that may block.
//!
//! tokio has such a pool too. But when the user may start no more threads, that one panics, or
//! leaves the work waiting for ever. A health check has to report on just such a machine.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, ThreadId};
use std::time::Duration;

use subagent_runner::lock;

const IDLE_LIFETIME: Duration = Duration::from_secs(10);

/// The work calls the function that it is given just before it hands over its result. Its thread
/// is then free for the next work, which that result often leads to.
type Work = Box<dyn FnOnce(&dyn Fn()) + Send>;

static IDLE: Mutex<Vec<(ThreadId, Sender<Work>)>> = Mutex::new(Vec::new());

/// Runs `work` on another thread, and passes its result to `deliver`, which must be quick. If no
/// thread is idle and none can be started, both run on this one.
pub fn spawn<T>(
    work: impl FnOnce() -> T + Send + 'static,
    deliver: impl FnOnce(T) + Send + 'static,
) {
    let work: Work = Box::new(move |become_idle| {
        let result = work();
        become_idle();
        deliver(result);
    });
    let idle = lock(&IDLE).pop().map(|(_, sender)| sender);
    if let Err(mpsc::SendError(work)) = idle.unwrap_or_else(start_thread).send(work) {
        work(&|| ());
    }
}

/// If the thread cannot be started, sending to it fails.
fn start_thread() -> Sender<Work> {
    let (sender, receiver) = mpsc::channel();
    let own_sender = sender.clone();
    let _ = thread::Builder::new().spawn(move || serve(&receiver, &own_sender));
    sender
}

fn serve(receiver: &Receiver<Work>, own_sender: &Sender<Work>) {
    let id = thread::current().id();
    loop {
        match receiver.recv_timeout(IDLE_LIFETIME) {
            Ok(work) => work(&|| lock(&IDLE).push((id, own_sender.clone()))),
            // If it is no longer listed as idle, work is on its way.
            Err(_) if lock(&IDLE).extract_if(.., |(idle, _)| *idle == id).count() == 0 => {}
            Err(_) => return,
        }
    }
}
