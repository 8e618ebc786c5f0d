//! `dispatcher serve`, on stdin and stdout.

use anyhow::Result;
use subagent_dispatcher::serve::Service;
use subagent_dispatcher::{Dispatcher, text};
use tokio::sync::mpsc;

use super::args::Serve;
use super::interrupt::Interrupt;

/// How many messages may wait for a slow host before tasks wait for it too.
const MESSAGES_QUEUED: usize = 256;

pub fn serve(args: &Serve) -> Result<u8> {
    let defaults = args.setup.defaults()?;
    let dispatcher = Dispatcher::new(args.setup.config(&defaults)?)?;
    let runtime = super::runtime()?;
    let interrupt = runtime.block_on(async { Interrupt::listen(true) })?;
    let cancel = interrupt.cancel.child_token();
    let service = Service {
        defaults,
        max_timeout: args.max_timeout.0,
        jobs: args.jobs,
        cancel: cancel.clone(),
    };

    let (outgoing, mut messages) = mpsc::channel(MESSAGES_QUEUED);
    let serving = runtime.spawn(service.run(dispatcher.clone(), text::stdin_lines(), outgoing));
    while let Some(message) = messages.blocking_recv() {
        if super::print_line(&message).is_err() {
            cancel.cancel();
        }
    }
    let served = runtime.block_on(serving)?;
    drop(dispatcher);
    runtime.shutdown_background();
    served.map(|()| interrupt.exit_code().unwrap_or(0))
}
