//! One call of a tool: from its arguments to the line that the model reads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, JsonObject, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Reply, jobs};
use crate::batches::item::Item;
use crate::batches::session::Session;
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status};
use crate::features::mcp_servers::wire;
use tokio_util::sync::CancellationToken;

/// Some clients give up on a call that is silent for a minute.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The least time between two notifications for one call.
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);
const MAX_GOALS: usize = 100;

pub async fn answer(
    session: Arc<Session>,
    request: CallToolRequestParams,
    context: RequestContext<RoleServer>,
) -> Result<Reply> {
    let arguments = without_blanks(request.arguments.unwrap_or_default());
    let cancel = session.cancel.child_token();
    let (progress, reported) = watch::channel(String::new());
    let working = async {
        match &*request.name {
            "jobs" => cancel
                .run_until_cancelled(jobs::call(&session, arguments))
                .await
                .unwrap_or_else(|| bail!("cancelled")),
            tool => run(&session, tool, arguments, &progress, &cancel).await,
        }
    };
    let relaying = async {
        context.ct.run_until_cancelled(keep_alive(&context, reported)).await;
        cancel.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        reply = working => reply,
        never = relaying => never,
    }
}

/// Some models fill in every optional argument.
fn without_blanks(mut arguments: JsonObject) -> JsonObject {
    arguments.retain(|name, value| {
        !(value.is_null() || *value == "" || name == "timeout" && *value == 0)
    });
    arguments
}

async fn run(
    session: &Arc<Session>,
    tool: &str,
    mut arguments: JsonObject,
    progress: &watch::Sender<String>,
    cancel: &CancellationToken,
) -> Result<Reply> {
    let background = match arguments.remove("background") {
        None => false,
        Some(Value::Bool(background)) => background,
        Some(_) => bail!("`background` is true or false"),
    };
    let tasks = match (tool, (tool == "delegate").then(|| arguments.remove("tasks")).flatten()) {
        ("run", _) => vec![arguments.into()],
        ("delegate", Some(Value::Array(tasks)))
            if (1..=MAX_GOALS).contains(&tasks.len()) && arguments.is_empty() =>
        {
            tasks
        }
        _ => bail!(
            "`delegate` takes `tasks`, a list of 1 to {MAX_GOALS} objects with `goal` and `context`"
        ),
    };
    let accept = |task: Value| {
        let task =
            if let Value::Object(fields) = task { without_blanks(fields).into() } else { task };
        let mut accepted = session.accept(wire::to_json(&task).as_str())?;
        accepted.context.progress = Some(progress.clone());
        Ok(accepted)
    };
    let mut items: Vec<Item> = tasks.into_iter().map(accept).collect();
    if background && items.iter().any(Result::is_ok) {
        let job = Arc::clone(session).start_job(items).await?;
        return Ok(Reply { text: json!({ "job": job }).to_string(), is_error: false });
    }
    Ok(Reply::of(&match items.len() {
        1 => vec![session.run(items.remove(0), cancel).await],
        _ => session.run_all(items, cancel.clone()).await?,
    }))
}

/// Never returns.
async fn keep_alive(context: &RequestContext<RoleServer>, mut reported: watch::Receiver<String>) {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    for count in 1u32.. {
        let _ = tokio::time::timeout(HEARTBEAT, reported.changed()).await;
        let mut notice = ProgressNotificationParam::new(token.clone(), count.into());
        notice.message =
            Some(reported.borrow_and_update().clone()).filter(|message| !message.is_empty());
        let _ = context.peer.notify_progress(notice).await;
        tokio::time::sleep(PROGRESS_PAUSE).await;
    }
}

impl Reply {
    pub fn of(outcomes: &[Outcome]) -> Self {
        Self {
            is_error: outcomes.iter().any(|outcome| outcome.status != Status::Ok),
            ..Self::lines(outcomes)
        }
    }

    pub fn lines(values: &[impl serde::Serialize]) -> Self {
        let lines: Vec<String> =
            values.iter().map(|value| Json::of(value).as_str().to_owned()).collect();
        Self { text: lines.join("\n"), is_error: false }
    }
}
