//! Answers the system calls that the seccomp filter traps.
//!
//! The filter sees only registers, so a call whose meaning lies behind a pointer comes here. The
//! script can rewrite that memory at any moment. So the broker treats a call in one of two ways:
//!
//! - Where the broker decides, as for `connect` and `chmod`, it copies the arguments once and makes
//!   the call itself, with the script's rights.
//! - Where Landlock or a missing capability decides, as for `open` and `setuid`, the broker only
//!   notes what will be refused, and lets the call go on with [`Reply::Resume`].

mod attributes;
mod caller;
mod datagram;
mod devices;
mod dns;
mod entries;
mod exec;
mod forks;
mod metadata;
mod netlink;
mod open;
mod privileges;
mod proc_files;
mod processes;
mod route;
mod session;
mod sockets;
mod terminals;
mod tracer;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lock;
use crate::protocol::Limit;
use crate::sandbox::{Filter, capabilities};
use crate::sys::notify::Listener;
use crate::watch::Findings;
use caller::Caller;
pub use session::Session;
pub use tracer::Tracer;

/// The most threads that may be connecting, relaying or stuck for one task.
const MAX_THREADS: usize = 512;
/// How long those threads may take to end after their task. If one takes longer, the runner is not
/// used again.
const FINISH_TIMEOUT: Duration = Duration::from_millis(200);

/// How a trapped call ends, unless it ends in an error.
#[derive(Clone, Copy)]
enum Reply {
    Return(i64),
    /// The kernel makes the call after all, under the script's Landlock rules.
    Resume,
    /// The call has its answer already, or another thread will give it.
    Answered,
}

type Answer = nix::Result<Reply>;

/// Serves one filter, for one task after another.
pub struct Broker {
    listener: Arc<Listener>,
    filter: Arc<Filter>,
    current: Mutex<Option<Arc<Session>>>,
    /// How many of its threads are waiting for a call.
    idle_threads: AtomicUsize,
    calls_received: AtomicU64,
}

/// The broker's service to one task.
pub struct Service {
    broker: Arc<Broker>,
    session: Arc<Session>,
    calls_at_last_check: u64,
}

impl Broker {
    /// Call it from a thread that is not under the filter.
    pub fn start(listener: OwnedFd, filter: Filter) -> io::Result<Arc<Self>> {
        let broker = Arc::new(Self {
            listener: Arc::new(Listener::new(listener)),
            filter: Arc::new(filter),
            current: Mutex::default(),
            idle_threads: AtomicUsize::new(0),
            calls_received: AtomicU64::new(0),
        });
        broker.add_thread().map(|()| broker)
    }

    pub fn filter(&self) -> &Arc<Filter> {
        &self.filter
    }

    /// Answers by the grants of `session` from now on.
    pub fn serve(self: &Arc<Self>, session: Session) -> Service {
        let session = Arc::new(session);
        *lock(&self.current) = Some(Arc::clone(&session));
        Service { broker: Arc::clone(self), session, calls_at_last_check: 0 }
    }

    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let broker = Arc::clone(self);
        let work = move || {
            if capabilities::keep_broker_capabilities().is_ok() {
                broker.answer_calls();
            }
        };
        thread::Builder::new().name("broker".into()).spawn(work).map(drop)
    }

    /// Answers calls until another thread has taken over, which happens if this one gets stuck.
    fn answer_calls(&self) {
        while self.idle_threads.compare_exchange(0, 1, Relaxed, Relaxed).is_ok() {
            let received = self.listener.receive();
            self.calls_received.fetch_add(1, Relaxed);
            self.idle_threads.store(0, Relaxed);
            match received {
                Ok(call) => self.answer(call),
                // The caller was interrupted or killed before its call was picked up.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(_) => return,
            }
        }
    }

    fn answer(&self, call: libc::seccomp_notif) {
        let session = lock(&self.current).clone();
        match session {
            Some(session) => {
                let caller = Caller::new(Arc::clone(&self.listener), call, session);
                let earlier = caller.session.take_undelivered(&call);
                caller.reply(earlier.map_or_else(|| route::answer(&caller), Ok));
            }
            None if route::is_safe_between_tasks(&self.filter, &call.data) => {
                let _ = self.listener.resume(call.id);
            }
            None => {
                let _ = self.listener.finish(call.id, Err(Errno::EPERM));
            }
        }
    }
}

impl Service {
    pub fn tracer(&self) -> &Tracer {
        &self.session.tracer
    }

    pub fn has_refused_anything(&self) -> bool {
        self.session.has_refused_anything()
    }

    /// The limit that the broker has kept the task from passing.
    pub fn exceeded_limit(&self) -> Option<Limit> {
        self.session.exceeded_limit()
    }

    /// Gives the broker another thread if it has been on one call since the last check.
    ///
    /// Looking at a path on a dead network mount never returns. The task's other processes must go
    /// on, so that `timeout 5 cat /mnt/nfs/file` can still send its signal.
    pub fn add_thread_if_stuck(&mut self) {
        let calls = self.broker.calls_received.load(Relaxed);
        let is_stuck =
            self.broker.idle_threads.load(Relaxed) == 0 && calls == self.calls_at_last_check;
        if is_stuck && Arc::strong_count(&self.session) <= MAX_THREADS {
            // After a failure the task waits, and the next check tries again.
            let _ = self.broker.add_thread();
        }
        self.calls_at_last_check = calls;
    }

    /// Returns what was seen, and whether all work for the task has ended.
    pub fn finish(self) -> (Findings, bool) {
        lock(&self.broker.current).take();
        // A relay may still be passing on the script's last datagram.
        let began = Instant::now();
        while Arc::strong_count(&self.session) > 1 && began.elapsed() < FINISH_TIMEOUT {
            thread::sleep(Duration::from_micros(200));
        }
        (self.session.take_findings(), Arc::strong_count(&self.session) == 1)
    }
}

/// Runs work that may block on a thread of its own, so that other calls are still answered.
fn in_background(caller: &Caller, work: impl FnOnce(&Caller) + Send + 'static) -> nix::Result<()> {
    if Arc::strong_count(&caller.session) > MAX_THREADS {
        return Err(Errno::EAGAIN);
    }
    let caller = caller.clone();
    thread::Builder::new().spawn(move || work(&caller)).map(drop).map_err(|_| Errno::EAGAIN)
}

/// The supervisor already wakes for SIGCHLD.
fn wake_supervisor() {
    // A process can always signal itself.
    let _ = kill(Pid::this(), Signal::SIGCHLD);
}

/// Converts an error of `rustix`, which is used for the calls that `nix` lacks.
fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}
