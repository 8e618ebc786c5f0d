//! The `jobs` tool. The state that it reads is fenced to the workspace.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rmcp::model::JsonObject;
use serde::Deserialize;

use super::Reply;
use crate::batches::session::Session;
use crate::core::json::Json;
use crate::core::text::boundary;

/// A wait returns before the client's own time-out, which may be a minute.
const LONGEST_WAIT: Duration = Duration::from_secs(50);
const MOST_LISTED: usize = 30;
const PAGE_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Wait,
    Stop,
    Logs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: Action,
    #[serde(alias = "job", alias = "log")]
    id: Option<String>,
    task: Option<String>,
    #[serde(default)]
    offset: usize,
}

pub async fn call(session: &Session, arguments: JsonObject) -> Result<Reply> {
    let Arguments { action, id, task, offset } =
        crate::batches::source::parse_object(Json::of(&arguments).as_str())
            .map_err(|why| anyhow!(why))?;
    let (state, needed) =
        (session.dispatcher.state().await?, || id.as_deref().context("give `id`"));
    match action {
        Action::List => {}
        Action::Stop => state.stop(needed()?, task.as_deref()).await?,
        Action::Wait => {
            if let Ok(outcomes) = tokio::time::timeout(LONGEST_WAIT, session.wait(needed()?)).await
            {
                return Ok(Reply::of(&outcomes?));
            }
        }
        Action::Logs => return page(&state.log(needed()?).await?.to_string(), offset),
    }
    let jobs = state.jobs(id.as_deref()).await?;
    Ok(match &jobs[jobs.len().saturating_sub(MOST_LISTED)..] {
        [] => Reply { text: "no jobs".into(), is_error: false },
        newest => Reply::lines(newest),
    })
}

fn page(log: &str, offset: usize) -> Result<Reply> {
    ensure!(offset <= log.len(), "the log has {} bytes", log.len());
    let (start, end) = (boundary(log, offset), boundary(log, offset + PAGE_BYTES));
    let mut text = log[start..end].to_owned();
    if end < log.len() {
        text += &format!("\n[{} more bytes: continue with offset {end}]", log.len() - end);
    }
    Ok(Reply { text, is_error: false })
}
