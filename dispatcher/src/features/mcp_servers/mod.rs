//! The user's MCP servers: each is started on first use, shared by all tasks, and started again
//! if it has died. Its tools are called `SERVER.TOOL`.

mod config;
mod connection;
mod requests;
pub mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
pub use config::McpConfig;
use connection::Connection;
pub use connection::implementation;
use requests::Requests;
use rmcp::ServiceError;
use rmcp::model::{self, CallToolRequestParams, CallToolResult};
use rmcp::service::ClientInitializeError;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::tools::{Answer, Description, ErrorCode, ToolError, no_such_tool};
use crate::resources::blocking;
use crate::resources::pool::Pool;

pub struct McpServers {
    by_name: BTreeMap<String, Arc<Server>>,
    closing: CancellationToken,
}

pub struct Server {
    name: String,
    config: config::ServerConfig,
    mask: Mask,
    pool: Arc<Pool>,
    closing: CancellationToken,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl McpServers {
    pub fn new(config: &McpConfig, pool: &Arc<Pool>) -> Result<Self> {
        let closing = CancellationToken::new();
        let mask = config.mask()?;
        let server = |(name, config): (&String, &config::ServerConfig)| {
            let server = Server {
                name: name.clone(),
                config: config.clone(),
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
    async fn connect(self: &Arc<Self>) -> Result<Requests, ToolError> {
        let server = Arc::clone(self);
        let mut kept = Arc::clone(&self.connection).lock_owned().await;
        let connecting = async move {
            let connection = match kept.take().filter(Connection::is_open) {
                Some(open) => open,
                None => Connection::open(server.config.address()?, &server.pool).await?,
            };
            anyhow::Ok(kept.insert(connection).requests())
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

    /// An error with details that a script can read as JSON.
    fn error_with(&self, code: ErrorCode, why: &str, data: Option<Value>) -> ToolError {
        ToolError {
            data: data.map(|data| self.mask.json(wire::to_json(&data))),
            ..self.error(code, why)
        }
    }

    fn failure(&self, error: ServiceError) -> ToolError {
        match error {
            ServiceError::TransportSend(error) => {
                self.error(ErrorCode::Unavailable, cause(error.error.as_ref()))
            }
            ServiceError::McpError(error) => {
                let code = match error.code {
                    wire::TOO_LARGE => return ToolError::too_large("the reply"),
                    model::ErrorCode::INVALID_PARAMS => ErrorCode::InvalidParams,
                    _ => ErrorCode::Failed,
                };
                self.error_with(code, &error.message, error.data)
            }
            ServiceError::TransportClosed => self
                .error(ErrorCode::Unavailable, "it ended during a call that may have taken effect"),
            ServiceError::UnexpectedResponse => {
                self.error(ErrorCode::Failed, "its reply is not a result that MCP defines")
            }
            other => self.error(ErrorCode::Failed, other),
        }
    }

    /// The tools that the file does not exclude.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Description>, ToolError> {
        let mut tools = self.connect().await?.list().await.map_err(|why| self.failure(why))?;
        tools.retain(|tool| self.config.tools.allows(&tool.name));
        let describe = |tool: model::Tool| Description {
            name: format!("{}.{}", self.name, tool.name),
            description: self.mask.text(tool.description.as_deref().unwrap_or_default()),
            schema: serde_json::from_str(
                self.mask.json(wire::to_json(&tool.input_schema)).as_str(),
            )
            .ok(),
        };
        Ok(tools.into_iter().map(describe).collect())
    }

    /// Dropping the future cancels the request.
    pub async fn call(self: &Arc<Self>, tool: &str, params: &Json) -> Answer {
        if !self.config.tools.allows(tool) {
            return Err(self.error(ErrorCode::Denied, format!("the MCP file excludes {tool}")));
        }
        let params = wire::prepare(params.as_str().as_bytes());
        let arguments = serde_json::from_str(&params).map_err(ToolError::invalid_params)?;
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let error = match self.connect().await?.call(request).await {
            Ok(result) if result.is_error != Some(true) => {
                let reply = reply(result);
                let is_slow = reply.as_str().len() > wire::MAX_QUICK_BYTES;
                let mask = self.mask.clone();
                return Ok(blocking::run_if(is_slow, move || mask.json(reply)).await);
            }
            Ok(result) => {
                self.error_with(ErrorCode::Failed, &error_text(&result), result.structured_content)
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

/// The texts of a result, and then its structured content, unless one of the texts repeats that.
/// A shell script or a model sees only this.
fn error_text(result: &CallToolResult) -> String {
    let blocks = result.content.iter().filter_map(|block| block.as_text());
    let mut texts: Vec<String> = blocks.map(|block| block.text.clone()).collect();
    if let Some(data) = &result.structured_content
        && !texts.iter().any(|text| serde_json::from_str::<Value>(text).is_ok_and(|it| it == *data))
    {
        texts.push(wire::to_json(data).into_string());
    }
    texts.join(" ")
}

fn reply(result: CallToolResult) -> Json {
    let mut reply = json!({ "content": result.content });
    if let Some(structured) = result.structured_content {
        reply["structuredContent"] = structured;
    }
    wire::to_json(&reply)
}
