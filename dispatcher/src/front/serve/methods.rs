//! What each method of `serve` does.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::MOST_REQUESTS;
use super::message::Fault;
use crate::batches::session::Session;
use crate::batches::source::Item;
use crate::core::json::Json;
use crate::features::tools::{self, Host};

const METHODS: &str = "run, batch, cancel, register_tools and wait";

type Answering = BoxFuture<'static, Result<Json, Fault>>;

fn parse<T: DeserializeOwned>(params: &Json) -> Result<T, Fault> {
    crate::batches::source::parse_object(params.as_str()).map_err(Fault::params)
}

pub fn begin(
    session: &Arc<Session>,
    host: &Host,
    method: &str,
    params: &Json,
) -> Result<Answering, Fault> {
    let now = |result: serde_json::Value| Ok(ready(Ok(Json::of(&result))).boxed());
    match method {
        "run" => run(Arc::clone(session), params),
        "batch" => batch(Arc::clone(session), params),
        "wait" => wait(Arc::clone(session), params),
        "cancel" => now(json!({ "cancelled": cancel(session, params)? })),
        "register_tools" => now(json!({ "tools": register(session, host, params)? })),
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
    let item = session.admit(&format!("{{{}}}", fields.join(",")));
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
    if !(1..=MOST_REQUESTS).contains(&tasks.len()) {
        return Err(Fault::params(format!(
            "a batch with no tasks, or over {MOST_REQUESTS}, cannot run"
        )));
    }
    let items = tasks.iter().map(|task| session.admit(task.as_str())).collect();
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
    Ok(answer(async move {
        // The user's other jobs are none of this host's business.
        let here = std::env::current_dir()?;
        let found = session.dispatcher.state().await?.jobs(Some(&job)).await?;
        let is_ours = found.iter().all(|job| here == std::path::Path::new(&job.cwd));
        anyhow::ensure!(is_ours, "there is no job {job} in this directory");
        session.wait(&job).await
    }))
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

/// Returns the names of all the host's tools.
fn register(session: &Session, host: &Host, params: &Json) -> Result<Vec<String>, Fault> {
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
        tools::check_name(name).map_err(Fault::params)?;
        if session.dispatcher.config().tools.contains_key(name) {
            return Err(Fault::params(format!("the tool `{name}` is defined already")));
        }
    }
    tools.into_iter().for_each(|tool| host.register(tool.name, tool.description));
    Ok(host.tools().into_keys().collect())
}
