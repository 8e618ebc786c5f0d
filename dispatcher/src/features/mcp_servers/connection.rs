//! One connection to an MCP server.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use subagent_runner::protocol::Exit;

use super::config::Address;
use super::requests::Requests;
use super::wire::{HttpClient, StdioClient};
use crate::core::verdict;
use crate::resources::blocking;
use crate::resources::pause;
use crate::resources::pool::{Daemon, Pool};
use crate::resources::web::{self, ChosenBy};

/// `npx` may have to download the server first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REQUESTS: usize = 128;

/// How the dispatcher names itself in MCP, as a client and as a server.
pub fn implementation() -> Implementation {
    Implementation::new("dispatcher", env!("CARGO_PKG_VERSION"))
}

pub struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    requests: Requests,
    daemon: Option<Daemon>,
}

impl Connection {
    /// The handshake is tried first: an older server may never answer a method that it does not
    /// know, while a stateless one refuses the handshake at once.
    pub async fn open(address: &Address, pool: &Arc<Pool>) -> Result<Self> {
        let opening = async {
            match Self::open_by(ClientLifecycleMode::Initialize, address, pool).await {
                Err(first) if first.is::<ClientInitializeError>() => {
                    let preferred_versions = vec![ProtocolVersion::NO_INITIALIZE];
                    let stateless = ClientLifecycleMode::Discover { preferred_versions };
                    Self::open_by(stateless, address, pool).await.map_err(|_| first)
                }
                opened => opened,
            }
        };
        pause::timeout(START_TIMEOUT, opening).await.context("it did not answer")?
    }

    async fn open_by(
        mode: ClientLifecycleMode,
        address: &Address,
        pool: &Arc<Pool>,
    ) -> Result<Self> {
        let client = ClientConfig::new(ClientCapabilities::default(), implementation())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        match address {
            Address::Http(url, headers) => {
                let headers =
                    headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?)));
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect::<Result<_>>()?)
                    .max_concurrent_requests(MAX_REQUESTS);
                let http = HttpClient(web::client(url, ChosenBy::User).await?.clone());
                let transport = StreamableHttpClientTransport::with_client(http, config);
                Ok(Self::new(client.serve_with_lifecycle(transport, mode).await?, None))
            }
            Address::Stdio(command) => {
                let cwd = command.cwd.clone();
                blocking::run(move || check_directory(&cwd)).await?;
                let (daemon, stdout, stdin) = pool.start_daemon(command.clone()).await?;
                match client.serve_with_lifecycle(StdioClient::new(stdout, stdin), mode).await {
                    Ok(service) => Ok(Self::new(service, Some(daemon))),
                    Err(
                        ClientInitializeError::ConnectionClosed(_)
                        | ClientInitializeError::TransportError { .. },
                    ) => Err(why_it_ended(daemon).await),
                    Err(refusal) => Err(refusal.into()),
                }
            }
        }
    }

    fn new(service: RunningService<RoleClient, ClientConfig>, daemon: Option<Daemon>) -> Self {
        let is_http = daemon.is_none();
        Self { requests: Requests::new(service.peer().clone(), is_http), service, daemon }
    }

    pub fn requests(&self) -> Requests {
        self.requests.clone()
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    pub async fn close(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.service.cancel()).await;
        if let Some(daemon) = self.daemon {
            daemon.end().await;
        }
    }
}

fn check_directory(cwd: &Path) -> Result<()> {
    let about = || format!("its `cwd` {}", cwd.display());
    ensure!(cwd.metadata().with_context(about)?.is_dir(), "{} is not a directory", about());
    Ok(())
}

async fn why_it_ended(daemon: Daemon) -> anyhow::Error {
    let death = daemon.end().await;
    if death.never_started {
        return anyhow!(death.cause.unwrap_or_default());
    }
    // What it said is for the user, and not for the script.
    tracing::warn!(cause = death.cause, "an MCP server ended");
    let ending = match death.exit {
        Some(Exit::Code(_)) => verdict::describe(death.exit),
        Some(Exit::Signal(_)) => format!("was {}", verdict::describe(death.exit)),
        None => "ended".to_owned(),
    };
    anyhow!("it {ending} (DISPATCHER_LOG=warn shows why)")
}
