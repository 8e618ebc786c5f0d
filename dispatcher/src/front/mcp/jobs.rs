//! The `jobs` tool.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Reply;
use crate::batches::session::Session;
use crate::core::json::entry::parse_object;
use crate::core::text::boundary;
use crate::features::mcp_servers::wire;

/// A wait returns before the client's own time-out, which may be a minute.
const MAX_WAIT: Duration = Duration::from_secs(50);
const MAX_LISTED: usize = 30;
const PAGE_BYTES: usize = 8 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Wait,
    Stop,
    Logs,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    action: Action,
    #[serde(alias = "job", alias = "log")]
    id: Option<String>,
    task: Option<String>,
    #[serde(default)]
    offset: usize,
}

pub async fn call(session: &Session, arguments: JsonObject) -> Result<Reply> {
    let Arguments { action, id, task, offset } =
        parse_object(wire::to_json(&arguments).as_str()).map_err(|why| anyhow!(why))?;
    let state = session.state().await?;
    let required_id = || id.as_deref().context("give `id`");
    match action {
        Action::List => {}
        Action::Stop => state.stop(required_id()?, task.as_deref()).await?,
        Action::Wait => {
            if let Ok(outcomes) = tokio::time::timeout(MAX_WAIT, session.wait(required_id()?)).await
            {
                return Ok(Reply::of(&outcomes?));
            }
        }
        Action::Logs => return page(&state.log(required_id()?).await?.to_string(), offset),
    }
    let jobs = state.jobs(id.as_deref()).await?;
    Ok(match &jobs[jobs.len().saturating_sub(MAX_LISTED)..] {
        [] => Reply { text: "no jobs".into(), is_error: false },
        newest => Reply::lines(newest),
    })
}

fn page(log: &str, offset: usize) -> Result<Reply> {
    ensure!(offset <= log.len(), "the log has {} bytes", log.len());
    let start = boundary(log, offset);
    let end = boundary(log, offset + PAGE_BYTES);
    let mut text = log[start..end].to_owned();
    if end < log.len() {
        text += &format!("\n[{} more bytes: continue with offset {end}]", log.len() - end);
    }
    Ok(Reply { text, is_error: false })
}
