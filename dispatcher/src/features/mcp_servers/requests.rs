//! Listing and calling a server's tools. Either may take several requests.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ErrorCode, ErrorData, InputRequest,
    PaginatedRequestParams, Tool,
};
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::OnceCell;

const MAX_PAGES: usize = 1000;
/// How often a call is sent to a server that keeps asking to have it again.
const MAX_ROUNDS: u32 = 32;
/// The pause between two rounds grows by this much each time.
const PAUSE_STEP: Duration = Duration::from_millis(10);

/// A handle on an open connection.
#[derive(Clone)]
pub struct Requests {
    peer: Peer<RoleClient>,
    /// From revision 2026-07-28, a call over HTTP repeats in headers the arguments that its schema
    /// marks with `x-mcp-header`. The library does that only for tools that it has seen in a list.
    /// On such a connection, this is set once the tools have been listed.
    first_listing: Option<Arc<OnceCell<()>>>,
}

impl Requests {
    pub fn new(peer: Peer<RoleClient>, is_http: bool) -> Self {
        let is_stateless = peer.peer_info().is_some_and(|it| !it.protocol_version.has_initialize());
        Self { peer, first_listing: (is_http && is_stateless).then(Arc::default) }
    }

    /// The tools on every page, each once.
    pub async fn list(&self) -> Result<Vec<Tool>, ServiceError> {
        let mut tools = Vec::new();
        let mut names = HashSet::new();
        let mut cursors = HashSet::new();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let request = PaginatedRequestParams::default().with_cursor(cursor.clone());
            let page = match self.peer.list_tools(Some(request)).await {
                // An empty cursor is a valid one. But some servers mean the end by it, and then
                // refuse it or start again.
                Err(ServiceError::McpError(_)) if cursor.as_deref() == Some("") => {
                    return Ok(tools);
                }
                page => page?,
            };
            let known = tools.len();
            tools.extend(page.tools.into_iter().filter(|tool| names.insert(tool.name.clone())));
            match page.next_cursor {
                Some(next) if cursors.insert(next.clone()) || tools.len() > known => {
                    cursor = Some(next);
                }
                _ => return Ok(tools),
            }
        }
        Err(failure("its list of tools does not end".to_owned()))
    }

    /// Dropping the future cancels the request.
    pub async fn call(
        &self,
        mut request: CallToolRequestParams,
    ) -> Result<CallToolResult, ServiceError> {
        for round in 0..MAX_ROUNDS {
            let wanted = match self.call_once(&request).await? {
                CallToolResponse::Complete(result) => return Ok(result),
                CallToolResponse::InputRequired(wanted) => wanted,
                _ => return Err(ServiceError::UnexpectedResponse),
            };
            if let Some(input) = wanted.input_requests.iter().flat_map(|all| all.values()).next() {
                let input = describe(input);
                return Err(failure(format!("it needs {input}, which a script cannot give")));
            }
            // A server must name something that it needs. Otherwise the call might just run twice.
            request.request_state =
                Some(wanted.request_state.ok_or(ServiceError::UnexpectedResponse)?);
            tokio::time::sleep(PAUSE_STEP * round).await;
        }
        Err(failure(format!("it still answers `input_required` after {MAX_ROUNDS} rounds")))
    }

    async fn call_once(
        &self,
        request: &CallToolRequestParams,
    ) -> Result<CallToolResponse, ServiceError> {
        let send = || self.peer.call_tool_once(request.clone());
        let Some(first_listing) = &self.first_listing else { return send().await };
        // Most tools need no header, so the call is worth trying even if the list has failed.
        let _ = first_listing.get_or_try_init(async || self.list().await.map(drop)).await;
        match send().await {
            // The server has refused the call without running it. Its schema may have changed.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::HEADER_MISMATCH => {
                self.peer.clear_response_cache().await;
                self.list().await?;
                send().await
            }
            response => response,
        }
    }
}

fn describe(input: &InputRequest) -> &'static str {
    match input {
        InputRequest::Elicitation(_) => "input from a person (elicitation)",
        InputRequest::CreateMessage(_) => "input from a model (sampling)",
        _ => "input from the client, such as its roots",
    }
}

fn failure(message: String) -> ServiceError {
    ServiceError::McpError(ErrorData::internal_error(message, None))
}
