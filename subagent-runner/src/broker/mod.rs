//! Answers the system calls that the seccomp filter traps.
//!
//! The filter sees only registers, so a call whose meaning lies behind a pointer comes here. The
//! script can rewrite that memory at any moment, so the broker never checks it and then lets the
//! call go on. It copies the arguments once and makes the call itself, with the script's rights.
//! [`Reply::Resume`] is for calls that would be safe whatever the memory held.

mod caller;
mod datagram;
mod dns;
mod metadata;
mod processes;
mod session;
mod sockets;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use rustix::thread::CapabilitySet;
use syscalls::Sysno;

use crate::lock;
use crate::sandbox::{self, Brokering, Refusal};
use crate::sys::notify::Listener;
use caller::Caller;
pub use session::Session;

/// The most threads that may be connecting or relaying for one task.
const MOST_THREADS: usize = 512;
/// How long those may take to end after their task. Then they end with their runner.
const LINGER: Duration = Duration::from_millis(200);

/// How a trapped call ends, unless it ends in an error.
enum Reply {
    Return(i64),
    /// The kernel makes the call after all, under the script's Landlock rules.
    Resume,
    /// The call has its answer already, or another thread will give it.
    Answered,
}

type Answer = nix::Result<Reply>;
type Current = Arc<Mutex<Option<Arc<Session>>>>;

/// The thread that serves one filter.
pub struct Broker {
    current: Current,
}

/// The broker's service to one task.
pub struct Watch {
    current: Current,
}

impl Broker {
    pub fn start(listener: OwnedFd, brokering: Brokering) -> io::Result<Self> {
        let (listener, current) = (Arc::new(Listener::new(listener)), Current::default());
        let broker = Self { current: Arc::clone(&current) };
        thread::Builder::new().name("broker".into()).spawn(move || {
            // Beyond the script's own right, root keeps what it needs to look at processes.
            let kept =
                CapabilitySet::DAC_READ_SEARCH | CapabilitySet::KILL | CapabilitySet::SYS_PTRACE;
            if sandbox::keep_only(kept).is_ok() {
                serve(&listener, &current, brokering);
            }
        })?;
        Ok(broker)
    }

    /// Answers by the grants of `session` from now on.
    pub fn watch(&self, session: Session) -> Watch {
        *lock(&self.current) = Some(Arc::new(session));
        Watch { current: Arc::clone(&self.current) }
    }
}

impl Watch {
    /// Returns what was refused, and whether all work for the task has ended.
    pub fn finish(self) -> (Vec<Refusal>, bool) {
        let Some(session) = lock(&self.current).take() else { return (Vec::new(), true) };
        // A relay may still be passing on the script's last datagram.
        let began = Instant::now();
        while Arc::strong_count(&session) > 1 && began.elapsed() < LINGER {
            thread::sleep(Duration::from_micros(200));
        }
        (session.take_refusals(), Arc::strong_count(&session) == 1)
    }
}

fn serve(listener: &Arc<Listener>, current: &Current, brokering: Brokering) {
    loop {
        match listener.receive() {
            // The lock is held to the end, so a task that is finishing waits for this answer.
            Ok(call) => {
                let current = lock(current);
                // Between tasks, a warm server that imports modules has no grants.
                let session = current.clone().unwrap_or_default();
                let caller = Caller::new(Arc::clone(listener), call, session, brokering);
                caller.reply(answer(&caller));
            }
            // The caller was interrupted or killed before its call was picked up.
            Err(Errno::ENOENT | Errno::EINTR) => {}
            Err(_) => return,
        }
    }
}

fn answer(caller: &Caller) -> Answer {
    match caller.syscall()? {
        Sysno::socket => sockets::create(caller),
        Sysno::connect => sockets::connect(caller),
        Sysno::bind => sockets::bind(caller),
        Sysno::listen => sockets::listen(caller),
        Sysno::kill => processes::kill(caller),
        Sysno::fcntl => processes::only_own(caller, caller.int(2)),
        Sysno::setpriority | Sysno::ioprio_set => processes::only_own(caller, caller.int(1)),
        Sysno::prlimit64
        | Sysno::rt_sigqueueinfo
        | Sysno::rt_tgsigqueueinfo
        | Sysno::sched_setaffinity
        | Sysno::sched_setattr
        | Sysno::sched_setparam
        | Sysno::sched_setscheduler
        | Sysno::tgkill
        | Sysno::tkill => processes::only_own(caller, caller.int(0)),
        #[cfg(target_arch = "x86_64")]
        Sysno::readlink => processes::read_link(caller, libc::AT_FDCWD, 0),
        Sysno::readlinkat => processes::read_link(caller, caller.int(0), 1),
        other => metadata::change(caller, other),
    }
}

/// Runs work that may block on a thread of its own, so that other calls are still answered.
fn in_background(caller: &Caller, work: impl FnOnce(&Caller) + Send + 'static) -> nix::Result<()> {
    if Arc::strong_count(&caller.session) > MOST_THREADS {
        return Err(Errno::EAGAIN);
    }
    let caller = caller.clone();
    thread::Builder::new().spawn(move || work(&caller)).map(drop).map_err(|_| Errno::EAGAIN)
}

/// `rustix` has some calls that `nix` lacks, and an error type of its own.
fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}
