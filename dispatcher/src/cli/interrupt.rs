//! Turning signals and a closed stdout into cancellation.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::{FutureExt, select_all};
use nix::sys::signal::Signal;
use subagent_dispatcher::CancellationToken;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Default)]
pub struct Interrupt {
    pub cancel: CancellationToken,
    cause: Arc<OnceLock<Signal>>,
}

impl Interrupt {
    /// Starts listening on the current runtime.
    pub fn listen(watch_stdout: bool) -> Result<Self> {
        let mut heard = vec![Signal::SIGINT, Signal::SIGTERM];
        if !subagent_runner::sys::is_ignored(Signal::SIGHUP) {
            heard.push(Signal::SIGHUP);
        }
        let streams = heard.iter().map(|&number| signal(SignalKind::from_raw(number as i32)));
        let mut streams = streams.collect::<io::Result<Vec<_>>>()?;

        let interrupt = Self::default();
        let on_signal = interrupt.clone();
        tokio::spawn(async move {
            loop {
                let (_, index, _) =
                    select_all(streams.iter_mut().map(|s| Box::pin(s.recv()))).await;
                // `timeout` and systemd send a signal twice at once, which is not impatience.
                if on_signal.fire(heard[index]) {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    for stream in &mut streams {
                        stream.recv().now_or_never();
                    }
                } else {
                    // The runners kill their tasks as their sockets close.
                    std::process::exit(exit_code(heard[index]).into());
                }
            }
        });
        // A file cannot be watched, and never closes.
        if watch_stdout
            && let Ok(stdout) = io::stdout()
                .as_fd()
                .try_clone_to_owned()
                .and_then(pipe::Sender::from_owned_fd_unchecked)
        {
            let on_close = interrupt.clone();
            tokio::spawn(async move {
                stdout.ready(Interest::ERROR).await.map(|_| on_close.fire(Signal::SIGPIPE))
            });
        }
        Ok(interrupt)
    }

    /// Returns whether this was the first cause.
    fn fire(&self, cause: Signal) -> bool {
        let is_first = self.cause.set(cause).is_ok();
        self.cancel.cancel();
        is_first
    }

    /// The code to exit with, if the work was interrupted.
    pub fn exit_code(&self) -> Option<u8> {
        self.cause.get().copied().map(exit_code)
    }
}

fn exit_code(signal: Signal) -> u8 {
    128 + signal as u8
}
