//! `tools`: what a task may call. The list is brief, and a search adds each tool's schema.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::catalogue::{DELEGATION, Description};
use super::{Answer, Caller, ToolError};
use crate::core::json::Json;
use crate::core::text;

const BRIEF_CHARS: usize = 120;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    query: Option<String>,
}

/// Every granted tool, and the errors of the servers that could not be asked. A search for
/// `SERVER.…` starts no other server.
pub async fn all(caller: &Caller<'_>, query: &str) -> (Vec<Description>, Vec<(String, ToolError)>) {
    let granted = &caller.plan.tools;
    let only = query
        .split_once('.')
        .and_then(|(server, _)| granted.servers().find(|name| *name == server));
    let names: Vec<&String> = only.map_or_else(|| granted.servers().collect(), |only| vec![only]);
    let servers = names.iter().filter_map(|name| caller.dispatcher.servers().get(name));
    let (mut tools, mut errors) = (caller.catalogue().describe(granted), Vec::new());
    for (name, listed) in names.iter().zip(join_all(servers.map(|server| server.tools())).await) {
        match listed {
            Ok(listed) => {
                tools.extend(listed.into_iter().filter(|tool| granted.contains(&tool.name)))
            }
            Err(error) => errors.push((format!("{name}.*"), error)),
        }
    }
    if let Some(spawn) =
        tools.iter_mut().find(|tool| tool.name == "spawn" && caller.plan.desk.is_some())
    {
        *spawn = DELEGATION.describe();
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    (tools, errors)
}

pub async fn call(caller: &Caller<'_>, Params { query }: Params) -> Answer {
    let (mut tools, errors) = all(caller, query.as_deref().unwrap_or_default()).await;
    if let Some(query) = &query {
        let (is_exact, lower) =
            (tools.iter().any(|tool| tool.name == *query), query.to_lowercase());
        tools.retain(|tool| match is_exact {
            true => tool.name == *query,
            false => lower.split([' ', '*']).all(|word| tool.name.to_lowercase().contains(word)),
        });
    }
    let entries = tools.iter().map(|tool| match query {
        Some(_) => json!({ "name": tool.name, "description": tool.description, "params": tool.params(), "schema": tool.schema }),
        None if tool.name.contains('.') => json!({ "name": tool.name, "description": text::one_line(&tool.description, BRIEF_CHARS), "params": tool.params() }),
        None => json!({ "name": tool.name, "description": tool.description, "params": tool.params() }),
    });
    let errors = errors.iter().map(|(name, error)| {
        json!({ "name": name, "description": "", "params": null, "error": error.message() })
    });
    Ok(Json::of(&entries.chain(errors).collect::<Vec<_>>()))
}
