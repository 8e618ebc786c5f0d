//! `dispatcher serve` and `dispatcher mcp`, on stdin and stdout.

use anyhow::Result;
use subagent_dispatcher::{Dispatcher, Service, Site, mcp, serve, text};
use tokio::sync::mpsc;

use super::args::Serve;
use super::interrupt::Interrupt;
use super::{runtime, suspend};

/// How many messages may wait for a slow host before tasks wait for it too.
const MESSAGES_QUEUED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    JsonRpc,
    Mcp,
}

pub fn serve(args: &Serve, protocol: Protocol) -> Result<u8> {
    let defaults = args.setup.defaults(Site::Here)?;
    let config = args.setup.config(&defaults)?;
    suspend::hold_back()?;
    let runtime = runtime::with_workers()?;
    let dispatcher = Dispatcher::new(config)?;
    let interrupt = runtime.block_on(async { suspend::listen().and(Interrupt::listen(true)) })?;
    let cancel = interrupt.cancel.child_token();
    let service = Service {
        defaults,
        max_timeout: args.max_timeout.0,
        jobs: args.jobs,
        cancel: cancel.clone(),
    };

    let serving = if protocol == Protocol::Mcp {
        let (input, output) = runtime.block_on(async { rmcp::transport::io::stdio_pipes() });
        runtime.spawn(mcp::serve(service, dispatcher.clone(), input, output))
    } else {
        let (outgoing, mut messages) = mpsc::channel(MESSAGES_QUEUED);
        let serving =
            runtime.spawn(serve::serve(service, dispatcher.clone(), text::stdin_lines(), outgoing));
        while let Some(message) = messages.blocking_recv() {
            if super::print_line(&message).is_err() {
                cancel.cancel();
            }
        }
        serving
    };
    let served = runtime.block_on(serving)?;
    runtime.block_on(dispatcher.close());
    runtime.shutdown_background();
    served.map(|()| interrupt.exit_code().unwrap_or(0))
}
