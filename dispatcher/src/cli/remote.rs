//! `dispatcher remote`, which `--host` runs on the far side.

use std::io::{self, Write};

use anyhow::Result;
use subagent_dispatcher::remote::far;
use tokio::sync::mpsc;

use super::interrupt::Interrupt;

pub fn serve() -> Result<u8> {
    let runtime = super::runtime::with_workers()?;
    let cancel = runtime.block_on(async { Interrupt::listen(true) })?.cancel;
    let (outgoing, mut lines) = mpsc::unbounded_channel();
    let serving = runtime.spawn(far::serve(super::config(), outgoing, cancel.clone()));
    while let Some(line) = lines.blocking_recv() {
        if io::stdout().write_all(line.as_bytes()).is_err() {
            cancel.cancel();
        }
    }
    let served = runtime.block_on(serving)?;
    runtime.shutdown_background();
    served.map(|()| 0)
}
