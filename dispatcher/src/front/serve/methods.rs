//! What each method of `serve` does.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::MAX_REQUESTS;
use super::message::Fault;
use crate::batches::item::Item;
use crate::batches::session::Session;
use crate::core::json::Json;
use crate::core::json::entry::parse_object;
use crate::features::parent_agent::ParentAgent;

const METHODS: &str = "run, batch, cancel, register_tools and wait";

type Answering = BoxFuture<'static, Result<Json, Fault>>;

fn parse<T: DeserializeOwned>(params: &Json) -> Result<T, Fault> {
    parse_object(params.as_str()).map_err(Fault::params)
}

pub fn begin(
    session: &Arc<Session>,
    agent: &ParentAgent,
    method: &str,
    params: &Json,
) -> Result<Answering, Fault> {
    let now = |result: serde_json::Value| Ok(ready(Ok(Json::of(&result))).boxed());
    match method {
        "run" => run(Arc::clone(session), params),
        "batch" => batch(Arc::clone(session), params),
        "wait" => wait(Arc::clone(session), params),
        "cancel" => now(json!({ "cancelled": cancel(session, params)? })),
        "register_tools" => now(json!({ "tools": register(session, agent, params)? })),
        _ => Err(Fault::no_method(format!("there is no method `{method}`; there are {METHODS}"))),
    }
}

fn run(session: Arc<Session>, params: &Json) -> Result<Answering, Fault> {
    #[derive(Deserialize)]
    struct Params {
        #[serde(default)]
        background: bool,
    }
    let Params { background } = parse(params)?;
    let fields = params.members().into_iter().filter(|(name, _)| name != "background");
    let fields: Vec<String> =
        fields.map(|(name, value)| format!("{}:{value}", json!(name))).collect();
    let item = session.accept(&format!("{{{}}}", fields.join(",")));
    if background {
        return Ok(start_job(session, vec![item]));
    }
    Ok(async move { Ok(Json::of(&session.run(item, &session.cancel).await)) }.boxed())
}

fn batch(session: Arc<Session>, params: &Json) -> Result<Answering, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        tasks: Vec<Json>,
        #[serde(default)]
        background: bool,
    }
    let Params { tasks, background } = parse(params)?;
    if !(1..=MAX_REQUESTS).contains(&tasks.len()) {
        return Err(Fault::params(format!(
            "a batch with no tasks, or over {MAX_REQUESTS}, cannot run"
        )));
    }
    let items = tasks.iter().map(|task| session.accept(task.as_str())).collect();
    if background {
        return Ok(start_job(session, items));
    }
    Ok(answer(async move { session.run_all(items, session.cancel.child_token()).await }))
}

fn start_job(session: Arc<Session>, items: Vec<Item>) -> Answering {
    answer(async move { Ok(json!({ "job": session.start_job(items).await? })) })
}

fn wait(session: Arc<Session>, params: &Json) -> Result<Answering, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        job: String,
    }
    let Params { job } = parse(params)?;
    Ok(answer(async move { session.wait(&job).await }))
}

fn answer(
    work: impl Future<Output = anyhow::Result<impl serde::Serialize>> + Send + 'static,
) -> Answering {
    work.map(|done| done.map(|result| Json::of(&result)).map_err(Fault::server)).boxed()
}

fn cancel(session: &Session, params: &Json) -> Result<bool, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        id: String,
    }
    parse(params).map(|Params { id }| session.cancel_task(&id))
}

/// Returns the names of all the agent's tools.
fn register(session: &Session, agent: &ParentAgent, params: &Json) -> Result<Vec<String>, Fault> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Params {
        tools: Vec<Tool>,
    }
    #[derive(Deserialize)]
    struct Tool {
        name: String,
        #[serde(default)]
        description: String,
    }
    let Params { tools } = parse(params)?;
    for Tool { name, .. } in &tools {
        session.check_new_tool(name).map_err(Fault::params)?;
    }
    for Tool { name, description } in tools {
        agent.register(name, description);
    }
    Ok(agent.tools().into_keys().collect())
}
