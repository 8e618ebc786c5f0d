//! What was said in an attempt at a goal: for the log, and for `partial`.

use genai::chat::{ChatMessage, ChatRequest, ContentPart};
use serde_json::json;

use crate::core::finish::DEFAULT_ERROR_CHARS;
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::output::Excerpt;
use crate::core::text;

/// How much of each end the log keeps.
const KEPT_BYTES: usize = 512 << 10;

pub struct Transcript {
    excerpt: Excerpt,
    /// How many of the conversation's messages are in it.
    messages: usize,
    /// The end of all that the model has said.
    said: String,
    last_call: Option<String>,
}

impl Transcript {
    pub fn new(mask: &Mask) -> Self {
        Self {
            excerpt: Excerpt::keeping(KEPT_BYTES, mask),
            messages: 0,
            said: String::new(),
            last_call: None,
        }
    }

    pub fn write(&mut self, speaker: &str, words: &str) {
        self.excerpt.feed(text::ended(&format!("[{speaker}] {words}")).as_bytes());
    }

    /// Adds the messages that it does not have yet.
    pub fn catch_up(&mut self, request: &ChatRequest) {
        if let Some(instructions) = request.system.as_ref().filter(|_| self.messages == 0) {
            self.write("system", instructions);
        }
        for message in request.messages.iter().skip(self.messages) {
            self.add(message);
        }
    }

    pub fn add(&mut self, message: &ChatMessage) {
        self.messages += 1;
        for part in message.content.parts() {
            match part {
                ContentPart::Text(text) => {
                    self.write(&message.role.to_string().to_lowercase(), text)
                }
                ContentPart::ToolResponse(response) => self.write("tool", &response.content),
                ContentPart::ToolCall(call) => {
                    let call = format!("{} {}", call.fn_name, call.fn_arguments);
                    self.write("call", &call);
                    self.last_call = Some(call);
                }
                _ => {}
            }
        }
    }

    /// Keeps the last `max_chars` characters of the model's own words.
    pub fn note(&mut self, words: &str, max_chars: usize) {
        let all = [self.said.as_str(), words.trim()].join("\n");
        let start = all.char_indices().rev().take(max_chars).last().map_or(0, |(at, _)| at);
        self.said = all[start..].trim().to_owned();
    }

    /// The work so far, if there is any.
    pub fn partial(&self, mask: &Mask) -> Option<Json> {
        if self.last_call.is_none() && self.said.is_empty() {
            return None;
        }
        let mut partial = json!({ "summary": self.said });
        if let Some(call) = &self.last_call {
            partial["last_call"] = mask.line(call, DEFAULT_ERROR_CHARS).into();
        }
        Some(Json::of(&partial))
    }

    pub fn into_excerpt(self) -> Excerpt {
        self.excerpt
    }
}
