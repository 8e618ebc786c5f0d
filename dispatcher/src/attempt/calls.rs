//! The tool calls of one attempt: read from stdout, run side by side, and answered on stdin.
//!
//! ```text
//! -> {"rpc":"KEY","id":1,"method":"read_file","params":{"path":"app.log"}}
//! <- {"id":1,"result":{"content":"..."}}
//! <- {"id":1,"error":{"code":"denied","message":"..."}}
//! ```

use std::collections::VecDeque;
use std::sync::LazyLock;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use regex::bytes::Regex;
use serde::Deserialize;

use crate::core::json::Json;
use crate::core::text;
use crate::features::tools::{Answer, Caller, MOST_MESSAGE_BYTES, ToolError};

/// The most calls of one task that run at once. Later ones wait their turn.
const MOST_RUNNING: usize = 128;

#[derive(Deserialize)]
struct Call {
    id: Option<Json>,
    method: String,
    params: Option<Json>,
}

/// Gives a call's id and its answer.
type Work<'a> = BoxFuture<'a, (Option<Json>, Answer)>;

pub struct Calls<'a> {
    pub caller: &'a Caller<'a>,
    /// Each with the memory that it holds.
    waiting: VecDeque<(usize, Work<'a>)>,
    waiting_bytes: usize,
    /// Of a long call that is still arriving.
    pieces: Vec<u8>,
    running: FuturesUnordered<Work<'a>>,
    pub count: u64,
}

impl<'a> Calls<'a> {
    pub fn new(caller: &'a Caller<'a>) -> Self {
        let (waiting, running) = Default::default();
        Self { caller, waiting, waiting_bytes: 0, pieces: Vec::new(), running, count: 0 }
    }

    /// Only a write of up to 4096 bytes is sure to reach a pipe whole, with no other output inside
    /// it. So the helpers send a longer call in pieces: `{"rpc":"KEY"+PIECE`, with `=` for the last.
    pub fn accept(&mut self, line: &[u8]) {
        let after_key = line
            .strip_prefix(br#"{"rpc":""#)
            .and_then(|rest| rest.strip_prefix(self.caller.plan.rpc_key.as_bytes()));
        let Some([b'"', mark @ (b'+' | b'='), piece @ .., b'\n']) = after_key else {
            return self.accept_whole(line);
        };
        if self.pieces.len() <= MOST_MESSAGE_BYTES {
            self.pieces.extend_from_slice(piece);
        }
        if *mark == b'=' {
            match std::mem::take(&mut self.pieces) {
                whole if whole.len() > MOST_MESSAGE_BYTES => self.refuse_oversized(&whole),
                whole => self.accept_whole(&whole),
            }
        }
    }

    fn accept_whole(&mut self, line: &[u8]) {
        match serde_json::from_slice::<Call>(line) {
            Ok(call) if call.method == "progress" => {
                self.caller.progress(call.params.as_ref());
                if call.id.is_some() {
                    self.enqueue(line.len(), call.id, async { Ok(Json::of(&())) }.boxed());
                }
            }
            Ok(Call { id, method, params }) => {
                let caller = self.caller;
                // The task may end before the call gets its turn.
                caller.refuse_if_not_granted(&method);
                let params = params.unwrap_or_else(Json::empty_object);
                // A subagent's turns have a budget of their own.
                let is_free = caller.plan.desk.is_some()
                    && (method.contains(':') || method == "tools" && self.count == 0);
                let work = async move { caller.call(&method, params).await }.boxed();
                if is_free {
                    self.enqueue(line.len(), id, work)
                } else {
                    self.submit(line.len(), id, work)
                }
            }
            Err(why) => {
                let shape = r#"{"rpc":KEY,"id":1,"method":TOOL,"params":{}}"#;
                self.refuse(
                    line,
                    ToolError::new("invalid_call", format!("{why}; a call is {shape}")),
                );
            }
        }
    }

    pub fn refuse_oversized(&mut self, start: &[u8]) {
        self.refuse(start, ToolError::too_large("the call"));
    }

    /// Answers a line that is no valid call, under its id if one can be made out.
    fn refuse(&mut self, line: &[u8], error: ToolError) {
        static ID: LazyLock<Regex> =
            LazyLock::new(|| text::pattern(r#"(?-u)["']id["'] *: *(\d+|"[\w.-]*")"#));
        let id = match str::from_utf8(line).map(str::parse::<Json>) {
            Ok(Ok(call)) => call
                .members()
                .iter()
                .find(|(name, _)| name == "id")
                .and_then(|(_, id)| id.get().parse().ok()),
            _ => ID.captures(line).and_then(|found| Json::from_compact(found[1].to_vec())),
        };
        self.submit(0, id.or_else(|| Some(Json::of(&()))), async { Err(error) }.boxed());
    }

    fn submit(&mut self, bytes: usize, id: Option<Json>, work: BoxFuture<'a, Answer>) {
        self.count += 1;
        if self.count <= self.caller.plan.task.max_calls() {
            self.enqueue(bytes, id, work);
        }
    }

    fn enqueue(&mut self, bytes: usize, id: Option<Json>, work: BoxFuture<'a, Answer>) {
        // A waiting call costs memory of its own, however short its line.
        let bytes = bytes + 1024;
        self.waiting_bytes += bytes;
        self.waiting.push_back((bytes, work.map(|answer| (id, answer)).boxed()));
    }

    /// Whether so much is waiting that no more of stdout should be read.
    pub fn is_full(&self) -> bool {
        self.waiting_bytes > 2 * MOST_MESSAGE_BYTES
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty() || !self.waiting.is_empty()
    }

    /// Drives the calls until one ends, and returns its reply: empty if it had no id. Calls make
    /// progress only while this is polled, which is what holds back a script that does not read.
    pub async fn next_reply(&mut self) -> String {
        while self.running.len() < MOST_RUNNING
            && let Some((bytes, call)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= bytes;
            self.running.push(call);
        }
        let Some((id, answer)) = self.running.next().await else {
            return std::future::pending().await;
        };
        let answer = answer.and_then(|result| match result.as_str().len() {
            ..=MOST_MESSAGE_BYTES => Ok(result),
            _ => Err(ToolError::too_large("the reply")),
        });
        let (kind, value) = match answer {
            Ok(result) => ("result", result),
            Err(error) => ("error", error.to_json()),
        };
        id.map(|id| format!("{{\"id\":{},\"{kind}\":{}}}\n", id.as_str(), value.as_str()))
            .unwrap_or_default()
    }
}
