//! `dispatcher serve` and `dispatcher mcp`, on stdin and stdout.

use anyhow::{Context, Result};
use subagent_dispatcher::{Dispatcher, Service, Task, mcp, serve, text};
use tokio::sync::mpsc;

use super::args::Serve;
use super::interrupt::Interrupt;

/// How many messages may wait for a slow host before tasks wait for it too.
const MESSAGES_QUEUED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    JsonRpc,
    Mcp,
}

pub fn serve(args: &Serve, protocol: Protocol) -> Result<u8> {
    let defaults = args.setup.defaults()?;
    let mut config = args.setup.config(&defaults)?;
    if protocol == Protocol::Mcp {
        let cwd = defaults.apply(Task::default()).cwd.unwrap_or_else(|| ".".into());
        config.workspace =
            Some(cwd.canonicalize().with_context(|| format!("`cwd`: {}", cwd.display()))?);
    }
    let (dispatcher, runtime) = (Dispatcher::new(config)?, super::runtime()?);
    let interrupt = runtime.block_on(async { Interrupt::listen(true) })?;
    let cancel = interrupt.cancel.child_token();
    let service = Service {
        defaults,
        max_timeout: args.max_timeout.0,
        jobs: args.jobs,
        cancel: cancel.clone(),
    };

    let (outgoing, mut messages) = mpsc::channel(MESSAGES_QUEUED);
    let own = dispatcher.clone();
    let serving = runtime.spawn(async move {
        if protocol == Protocol::JsonRpc {
            return serve::serve(service, own, text::stdin_lines(), outgoing).await;
        }
        let (input, output) = rmcp::transport::io::stdio_pipes();
        mcp::serve(service, own, input, output).await
    });
    while let Some(message) = messages.blocking_recv() {
        if super::print_line(&message).is_err() {
            cancel.cancel();
        }
    }
    let served = runtime.block_on(serving)?;
    runtime.block_on(dispatcher.close());
    runtime.shutdown_background();
    served.map(|()| interrupt.exit_code().unwrap_or(0))
}
