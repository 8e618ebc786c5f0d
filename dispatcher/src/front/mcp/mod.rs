//! Serving an agent over the Model Context Protocol, with or without its handshake.

mod calls;
mod definitions;
mod jobs;
mod transport;

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};

use self::transport::StdioServer;
use crate::batches::session::{Client, Service, Session};
use crate::engine::dispatcher::Dispatcher;
use crate::features::mcp_servers::implementation;

/// Answers a client until `input` ends. Then it cancels all work, background jobs included.
///
/// The client sees only the jobs and logs of such sessions in the same working directory.
pub async fn serve(
    service: Service,
    dispatcher: Dispatcher,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<()> {
    let session = Session::new(service, dispatcher, Client::Model).await?;
    let handler = Handler { tools: definitions::all(&session), session: Arc::clone(&session) };
    let transport = StdioServer::new(input, output, session.cancel.clone());
    let served = match session.cancel.run_until_cancelled(handler.serve(transport)).await {
        Some(Ok(running)) => running.waiting().await.map(drop).map_err(Into::into),
        None | Some(Err(ServerInitializeError::ConnectionClosed(_))) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    };
    session.end().await;
    served
}

struct Handler {
    session: Arc<Session>,
    tools: Vec<Tool>,
}

/// One block of text: clients disagree on what to do with anything more.
struct Reply {
    text: String,
    is_error: bool,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(implementation())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.tools.iter().all(|tool| tool.name != request.name) {
            let name = crate::core::text::one_line(&request.name, 60);
            return Err(ErrorData::invalid_params(format!("there is no tool `{name}`"), None));
        }
        // On a task of its own, it is stopped in good order even if the library drops this future.
        let calling =
            self.session.work.spawn(calls::answer(Arc::clone(&self.session), request, context));
        let reply =
            calling.await.map_err(|why| ErrorData::internal_error(why.to_string(), None))?;
        let Reply { text, is_error } = reply.unwrap_or_else(|why| Reply {
            text: crate::core::text::one_line(&format!("{why:#}"), 500),
            is_error: true,
        });
        let content = vec![ContentBlock::text(text)];
        Ok(if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
            .into())
    }
}
