//! The loop of a model subagent: ask the model, make its calls, and ask again.

use std::collections::HashMap;

use anyhow::{Result, bail};
use genai::chat::{ChatMessage, ChatRequest, Tool, ToolCall, ToolResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::{Answerer, SubagentInput};
use crate::core::tools::ErrorCode;
use crate::features::agent::messages;
use crate::features::agent::model::{MALFORMED, Turn};

/// The most of one tool's reply that enters the conversation.
const REPLY_BYTES: usize = 16 << 10;
/// The most of one turn's replies together, however many calls it made.
const TURN_BYTES: usize = 64 << 10;
const MIN_REPLY_BYTES: usize = 500;
const MAX_NAME_BYTES: usize = 64;

pub struct Conversation {
    request: ChatRequest,
    /// The dispatcher's name for each tool, by the name that the model knows.
    tools: HashMap<String, String>,
    turn: u64,
}

impl Conversation {
    pub fn new(client: &mut Client, input: &SubagentInput) -> Result<Self> {
        #[derive(Deserialize)]
        struct Listed {
            name: String,
            description: String,
            schema: Option<Value>,
            error: Option<String>,
        }
        let mut names = HashMap::new();
        let mut tools = Vec::new();
        for Listed { name, description, schema, error } in
            client.call::<Vec<_>>("tools", &json!({ "query": "*" }))?
        {
            if let Some(why) = error {
                bail!("the MCP server {why}");
            }
            // Every provider accepts a name of letters, digits, `_` and `-`.
            let mut alias = name
                .replace('.', "__")
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            if alias.len() > MAX_NAME_BYTES || names.contains_key(&alias) {
                alias = format!("{alias:.56}_{}", names.len());
            }
            let any =
                || json!({ "type": "object", "properties": {}, "additionalProperties": true });
            tools.push(
                Tool::new(&*alias)
                    .with_description(description)
                    .with_schema(schema.unwrap_or_else(any)),
            );
            names.insert(alias, name);
        }
        let mut request = ChatRequest::default().with_system(&input.instructions);
        request.tools = Some(tools).filter(|tools| !tools.is_empty());
        Ok(Self { request, tools: names, turn: 0 })
    }

    fn make_calls(&self, client: &mut Client, calls: &[&ToolCall]) -> Result<Vec<ToolResponse>> {
        let is_sound = |call: &ToolCall| {
            call.fn_arguments.as_object().is_some_and(|all| !all.contains_key(MALFORMED))
        };
        let mut made = Vec::new();
        for call in calls.iter().filter(|call| is_sound(call)) {
            // A name that it was not given goes on to be refused, and recorded, unless it is ours.
            let tool = self.tools.get(&call.fn_name).unwrap_or(&call.fn_name);
            let is_ours = tool.contains(':') || tool == "progress" || tool == "tools";
            made.push((if is_ours { "unknown" } else { tool }, &call.fn_arguments));
            client.progress(&format!("turn {}: {tool} {}", self.turn, call.fn_arguments))?;
        }
        let mut replies = client.call_all(&made)?.into_iter();
        let max_bytes = (TURN_BYTES / calls.len()).clamp(MIN_REPLY_BYTES, REPLY_BYTES);
        let respond = |call: &&ToolCall| {
            let text = match is_sound(call).then(|| replies.next()).flatten() {
                Some(Ok(result)) => result.get().to_owned(),
                Some(Err(error)) => json!({ "error": error }).to_string(),
                None => json!({ "error": "the arguments are not a JSON object; call it again" })
                    .to_string(),
            };
            ToolResponse::from_tool_call(call, crate::core::text::abridge(text, max_bytes))
        };
        Ok(calls.iter().map(respond).collect())
    }
}

impl Answerer for Conversation {
    fn answer(&mut self, client: &mut Client, message: String) -> Result<String> {
        let mut next = ChatMessage::user(message);
        loop {
            self.request.messages.push(next);
            self.turn += 1;
            client.progress(&format!("turn {}: waiting for the model", self.turn))?;
            let said = match client.try_call(messages::ASK, &self.request)? {
                Ok(Turn::Said(said)) => said,
                Ok(Turn::Garbled) => {
                    next = ChatMessage::user("Error: your tool call was malformed. Make it again.");
                    continue;
                }
                Err(error) if error.code == ErrorCode::TooLarge => {
                    bail!("the conversation, or the model's reply, is over 4 MiB")
                }
                Err(error) => return Err(error.into()),
            };
            self.request.messages.push(said.clone());
            match &*said.content.tool_calls() {
                [] => return Ok(said.content.texts().concat()),
                calls => next = self.make_calls(client, calls)?.into(),
            }
        }
    }
}
