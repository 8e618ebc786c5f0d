//! `tools`: what a task may call. The whole list is brief, and a search adds each tool's schema.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Caller, ToolCalls};
use crate::core::json::Json;
use crate::core::text;
use crate::core::tools::{Answer, Description, ToolError, describe_delegation, params};

/// How much of the description of an MCP server's tool is in the whole list.
const BRIEF_CHARS: usize = 120;

pub async fn call(calls: &ToolCalls, params::Tools { query }: params::Tools) -> Answer {
    let (mut tools, errors) = granted(&calls.caller, query.as_deref().unwrap_or_default()).await;
    if let Some(query) = &query {
        keep_matches(&mut tools, query);
    }
    let entries = tools.iter().map(|tool| entry(tool, query.is_some()));
    let errors = errors.into_iter().map(|(server, error)| {
        let name = format!("{server}.*");
        let error = error.shortened().message;
        json!({ "name": name, "description": "", "params": null, "error": error })
    });
    Ok(Json::of(&entries.chain(errors).collect::<Vec<_>>()))
}

/// Every granted tool, and the errors of the servers that could not be asked. A search for
/// `SERVER.…` starts no other server.
async fn granted<'a>(
    caller: &'a Caller,
    query: &str,
) -> (Vec<Description>, Vec<(&'a String, ToolError)>) {
    let Caller { plan, toolbox, context, .. } = caller;
    let mut tools = toolbox.describe(&plan.tools, context.parent_agent());
    if plan.task.work.is_goal() {
        let delegation = describe_delegation();
        if let Some(spawn) = tools.iter_mut().find(|tool| tool.name == delegation.name) {
            *spawn = delegation;
        }
    }

    let mut names: Vec<&String> = plan.tools.servers().collect();
    let asked_for = query.split_once('.').map(|(server, _)| server);
    if let Some(&only) = names.iter().find(|name| Some(name.as_str()) == asked_for) {
        names = vec![only];
    }
    let servers = names.iter().filter_map(|name| toolbox.servers.get(name));
    let lists = join_all(servers.map(|server| server.tools())).await;
    let mut errors = Vec::new();
    for (name, list) in names.into_iter().zip(lists) {
        match list {
            Ok(list) => {
                tools.extend(list.into_iter().filter(|tool| plan.tools.contains(&tool.name)))
            }
            Err(error) => errors.push((name, error)),
        }
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    (tools, errors)
}

/// Keeps the tool with exactly this name, or else those whose names have every word of the query.
fn keep_matches(tools: &mut Vec<Description>, query: &str) {
    if tools.iter().any(|tool| tool.name == query) {
        return tools.retain(|tool| tool.name == query);
    }
    let query = query.to_lowercase();
    tools
        .retain(|tool| query.split([' ', '*']).all(|word| tool.name.to_lowercase().contains(word)));
}

fn entry(tool: &Description, in_full: bool) -> Value {
    let params = tool.schema.as_ref().map(params::names_in);
    let mut entry = json!({ "name": tool.name, "description": tool.description, "params": params });
    if in_full {
        entry["schema"] = tool.schema.clone().into();
    } else if tool.name.contains('.') {
        entry["description"] = text::one_line(&tool.description, BRIEF_CHARS).into();
    }
    entry
}
