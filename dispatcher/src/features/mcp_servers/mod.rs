//! The user's MCP servers: each is started on first use, shared by all tasks, and started again
//! if it has died. Its tools are called `SERVER.TOOL`.

mod config;
mod connection;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
pub use config::McpConfig;
use connection::Connection;
pub use connection::implementation;
use rmcp::model::{self, CallToolRequestParams, CallToolResult, PaginatedRequestParams};
use rmcp::service::ClientInitializeError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::tools::{Answer, Description, ErrorCode, ToolError, no_such_tool};
use crate::resources::pool::Pool;

const MAX_PAGES: usize = 1000;

pub struct McpServers {
    by_name: BTreeMap<String, Arc<Server>>,
    closing: CancellationToken,
}

pub struct Server {
    name: String,
    entry: config::Entry,
    mask: Mask,
    pool: Arc<Pool>,
    closing: CancellationToken,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl McpServers {
    pub fn new(config: &McpConfig, pool: &Arc<Pool>) -> Result<Self> {
        let closing = CancellationToken::new();
        let mask = config.mask()?;
        let server = |(name, entry): (&String, &config::Entry)| {
            let server = Server {
                name: name.clone(),
                entry: entry.clone(),
                mask: mask.clone(),
                pool: Arc::clone(pool),
                closing: closing.clone(),
                connection: Arc::default(),
            };
            (name.clone(), Arc::new(server))
        };
        Ok(Self { by_name: config.servers.iter().map(server).collect(), closing })
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Server>> {
        self.by_name.get(name)
    }

    pub async fn close(&self) {
        self.closing.cancel();
        let closing = self.by_name.values().map(|server| async {
            if let Some(connection) = server.connection.lock().await.take() {
                connection.close().await;
            }
        });
        futures_util::future::join_all(closing).await;
    }
}

impl Server {
    /// The start goes on by itself, since the task that caused it may end or stop reading.
    async fn peer(self: &Arc<Self>) -> Result<Peer<RoleClient>, ToolError> {
        let server = Arc::clone(self);
        let mut kept = Arc::clone(&self.connection).lock_owned().await;
        let connecting = async move {
            let connection = match kept.take().filter(Connection::is_open) {
                Some(open) => open,
                None => Connection::open(&server.entry.address()?, &server.pool).await?,
            };
            anyhow::Ok(kept.insert(connection).peer().clone())
        };
        let connected =
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(connecting)).await;
        let connected =
            connected.ok().flatten().unwrap_or_else(|| Err(anyhow::anyhow!("cancelled")));
        connected.map_err(|why| {
            self.error(ErrorCode::Unavailable, format!("cannot start: {}", start_failure(&why)))
        })
    }

    fn error(&self, code: ErrorCode, why: impl std::fmt::Display) -> ToolError {
        ToolError::new(code, self.mask.text(&format!("{}: {why}", self.name)))
    }

    fn failure(&self, error: ServiceError) -> ToolError {
        match error {
            ServiceError::ResponseTooLarge { .. } => ToolError::too_large("the reply"),
            ServiceError::TransportSend(error) => match error.error.downcast_ref() {
                Some(StreamableHttpError::<reqwest::Error>::ResponseBodyTooLarge { .. }) => {
                    ToolError::too_large("the reply")
                }
                _ => self.error(ErrorCode::Unavailable, cause(error.error.as_ref())),
            },
            ServiceError::McpError(error) if error.code == model::ErrorCode::INVALID_PARAMS => {
                self.error(ErrorCode::InvalidParams, error.message)
            }
            ServiceError::McpError(error) => self.error(ErrorCode::Failed, error.message),
            ServiceError::TransportClosed => self.error(
                ErrorCode::Unavailable,
                "it ended, or sent over 16 MiB, during a call that may have taken effect",
            ),
            other => self.error(ErrorCode::Failed, other),
        }
    }

    /// Every page of its tools.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Description>, ToolError> {
        let peer = self.peer().await?;
        let mut tools = Vec::new();
        let mut cursors = Vec::new();
        // Some servers end with an empty cursor, or with the same one again.
        loop {
            let request = PaginatedRequestParams::default().with_cursor(cursors.last().cloned());
            let page = peer.list_tools(Some(request)).await.map_err(|why| self.failure(why))?;
            tools.extend(page.tools);
            match page.next_cursor.filter(|cursor| !cursor.is_empty() && !cursors.contains(cursor))
            {
                Some(_) if cursors.len() >= MAX_PAGES => {
                    return Err(self.error(ErrorCode::Failed, "its list of tools does not end"));
                }
                Some(cursor) => cursors.push(cursor),
                None => break,
            }
        }
        let describe = |tool: rmcp::model::Tool| Description {
            name: format!("{}.{}", self.name, tool.name),
            description: self.mask.text(tool.description.as_deref().unwrap_or_default()),
            schema: serde_json::from_str(self.mask.json(Json::of(&tool.input_schema)).as_str())
                .ok(),
        };
        Ok(tools.into_iter().map(describe).collect())
    }

    /// Dropping the future cancels the request.
    pub async fn call(self: &Arc<Self>, tool: &str, params: &Json) -> Answer {
        let arguments = serde_json::from_str(params.as_str()).map_err(ToolError::invalid_params)?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let error = match self.peer().await?.call_tool(request).await {
            Ok(result) if result.is_error != Some(true) => {
                return Ok(self.mask.json(reply(result)));
            }
            Ok(result) => {
                let texts = result.content.iter().filter_map(|block| block.as_text());
                self.error(
                    ErrorCode::Failed,
                    texts.map(|block| &*block.text).collect::<Vec<_>>().join(" "),
                )
            }
            Err(error @ ServiceError::McpError(_)) => self.failure(error),
            Err(error) => return Err(self.failure(error)),
        };
        // Servers differ in how they report a name that they do not know.
        let name = format!("{}.{tool}", self.name);
        let known = self.tools().await.unwrap_or_default();
        let is_unknown = !known.is_empty() && known.iter().all(|known| known.name != name);
        let nearest = || no_such_tool(&name, known.iter().map(|known| &known.name));
        Err(if is_unknown { ToolError::new(ErrorCode::UnknownTool, nearest()) } else { error })
    }
}

/// The errors around the innermost one name Rust types, and the URL, which may be a secret.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default()
}

fn start_failure(why: &anyhow::Error) -> String {
    match why.downcast_ref() {
        Some(ClientInitializeError::TransportError { error, .. }) => cause(error.error.as_ref()),
        _ => format!("{why:#}"),
    }
}

fn reply(result: CallToolResult) -> Json {
    let mut reply = json!({ "content": result.content });
    if let Some(structured) = result.structured_content {
        reply["structuredContent"] = structured;
    }
    Json::of(&reply)
}
