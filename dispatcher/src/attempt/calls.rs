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
use crate::core::tools::{Answer, ErrorCode, MAX_MESSAGE_BYTES, ToolError};

/// The most calls of one task that run at once. Later ones wait.
const MAX_RUNNING: usize = 128;
/// What a waiting call costs in memory, however short its line.
const OVERHEAD_BYTES: usize = 1024;

/// Whatever answers a script's calls. The attempt knows nothing of tools.
pub trait CallHandler: Sync {
    /// It is called as soon as a call has been read. The answer is polled when the call's turn comes.
    fn accept(&self, method: String, params: Json) -> AcceptedCall<'_>;

    fn progress(&self, params: Option<&Json>);
}

pub struct AcceptedCall<'a> {
    pub answer: BoxFuture<'a, Answer>,
    /// Whether it counts toward `max_calls`.
    pub is_counted: bool,
}

#[derive(Deserialize)]
struct Call {
    id: Option<Json>,
    method: String,
    params: Option<Json>,
}

/// It gives a call's id and its answer.
type Work<'a> = BoxFuture<'a, (Option<Json>, Answer)>;

pub struct Calls<'a> {
    handler: &'a dyn CallHandler,
    rpc_key: &'a str,
    max_calls: u64,
    /// Each call that waits, with the memory that it holds.
    waiting: VecDeque<(usize, Work<'a>)>,
    waiting_bytes: usize,
    /// The pieces so far of a long call that is still arriving.
    pieces: Vec<u8>,
    running: FuturesUnordered<Work<'a>>,
    pub count: u64,
}

impl<'a> Calls<'a> {
    pub fn new(handler: &'a dyn CallHandler, rpc_key: &'a str, max_calls: u64) -> Self {
        Self {
            handler,
            rpc_key,
            max_calls,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            pieces: Vec::new(),
            running: FuturesUnordered::new(),
            count: 0,
        }
    }

    /// Only a write of up to 4096 bytes is sure to reach a pipe whole, with no other output inside
    /// it. So the helpers send a longer call in pieces: `{"rpc":"KEY"+PIECE`, with `=` for the last.
    pub fn accept(&mut self, line: &[u8]) {
        let after_key = line
            .strip_prefix(br#"{"rpc":""#)
            .and_then(|rest| rest.strip_prefix(self.rpc_key.as_bytes()));
        let Some([b'"', mark @ (b'+' | b'='), piece @ .., b'\n']) = after_key else {
            return self.accept_whole(line);
        };
        if self.pieces.len() <= MAX_MESSAGE_BYTES {
            self.pieces.extend_from_slice(piece);
        }
        if *mark == b'=' {
            match std::mem::take(&mut self.pieces) {
                whole if whole.len() > MAX_MESSAGE_BYTES => self.refuse_oversized(&whole),
                whole => self.accept_whole(&whole),
            }
        }
    }

    fn accept_whole(&mut self, line: &[u8]) {
        match serde_json::from_slice::<Call>(line) {
            Ok(Call { id, method, params }) if method == "progress" => {
                self.handler.progress(params.as_ref());
                if id.is_some() {
                    let answer = async { Ok(Json::of(&())) }.boxed();
                    self.enqueue(line.len(), id, AcceptedCall { answer, is_counted: false });
                }
            }
            Ok(Call { id, method, params }) => {
                let call = self.handler.accept(method, params.unwrap_or_else(Json::empty_object));
                self.enqueue(line.len(), id, call);
            }
            Err(why) => {
                let shape = r#"{"rpc":KEY,"id":1,"method":TOOL,"params":{}}"#;
                let message = format!("{why}; a call is {shape}");
                self.refuse(line, ToolError::new(ErrorCode::InvalidCall, message));
            }
        }
    }

    pub fn refuse_oversized(&mut self, start: &[u8]) {
        self.refuse(start, ToolError::too_large("the call"));
    }

    /// Answers a line that is no valid call, under its id if one can be made out.
    fn refuse(&mut self, line: &[u8], error: ToolError) {
        let id = id_in(line).unwrap_or_else(|| Json::of(&()));
        let answer = async { Err(error) }.boxed();
        self.enqueue(0, Some(id), AcceptedCall { answer, is_counted: true });
    }

    fn enqueue(&mut self, line_bytes: usize, id: Option<Json>, call: AcceptedCall<'a>) {
        if call.is_counted {
            self.count += 1;
            if self.count > self.max_calls {
                return;
            }
        }
        let bytes = line_bytes + OVERHEAD_BYTES;
        self.waiting_bytes += bytes;
        self.waiting.push_back((bytes, call.answer.map(|answer| (id, answer)).boxed()));
    }

    /// Whether so much is waiting that no more of stdout should be read.
    pub fn is_full(&self) -> bool {
        self.waiting_bytes > 2 * MAX_MESSAGE_BYTES
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty() || !self.waiting.is_empty()
    }

    /// Drives the calls until one ends, and returns its reply, which is empty if it had no id. Calls
    /// make progress only while this is polled, and that holds back a script that does not read.
    pub async fn next_reply(&mut self) -> String {
        while self.running.len() < MAX_RUNNING
            && let Some((bytes, call)) = self.waiting.pop_front()
        {
            self.waiting_bytes -= bytes;
            self.running.push(call);
        }
        match self.running.next().await {
            Some((Some(id), answer)) => reply_line(&id, answer),
            Some((None, _)) => String::new(),
            None => std::future::pending().await,
        }
    }
}

fn reply_line(id: &Json, answer: Answer) -> String {
    let (kind, value) = match answer {
        Ok(result) if result.as_str().len() <= MAX_MESSAGE_BYTES => ("result", result),
        Ok(_) => ("error", Json::of(&ToolError::too_large("the reply"))),
        Err(error) => ("error", Json::of(&error.shortened())),
    };
    format!("{{\"id\":{},\"{kind}\":{}}}\n", id.as_str(), value.as_str())
}

/// The id in a line that may be cut short, or be a Python `repr`.
fn id_in(line: &[u8]) -> Option<Json> {
    static ID: LazyLock<Regex> =
        LazyLock::new(|| text::pattern(r#"(?-u)["']id["'] *: *(\d+|"[\w.-]*")"#));
    match str::from_utf8(line).map(str::parse::<Json>) {
        Ok(Ok(call)) => call.members().iter().find(|(name, _)| name == "id")?.1.get().parse().ok(),
        _ => Json::from_compact(ID.captures(line)?[1].to_vec()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It answers each call with its params, and does not count the method `free`.
    struct Echo;

    impl CallHandler for Echo {
        fn accept(&self, method: String, params: Json) -> AcceptedCall<'_> {
            AcceptedCall { answer: async { Ok(params) }.boxed(), is_counted: method != "free" }
        }

        fn progress(&self, _: Option<&Json>) {}
    }

    /// The replies to these lines under a limit of two calls, and how many calls were counted.
    fn replies(lines: &[&str]) -> (String, u64) {
        let mut calls = Calls::new(&Echo, "KEY", 2);
        for line in lines {
            calls.accept(format!("{line}\n").as_bytes());
        }
        (std::iter::from_fn(|| calls.next_reply().now_or_never()).collect(), calls.count)
    }

    #[test]
    fn a_call_in_pieces_is_one_call() {
        let pieces = [r#"{"rpc":"KEY"+{"id":1,"method":"a","#, r#"{"rpc":"KEY"="params":[2]}"#];
        assert_eq!(replies(&pieces), ("{\"id\":1,\"result\":[2]}\n".into(), 1));
    }

    #[test]
    fn a_call_past_the_limit_is_counted_and_not_made() {
        let (counted, free) = (r#"{"id":1,"method":"a"}"#, r#"{"id":2,"method":"free"}"#);
        let (text, count) = replies(&[counted, counted, counted, free]);
        assert_eq!((text.lines().count(), count), (3, 3));
    }

    #[test]
    fn a_broken_call_is_answered_under_its_id() {
        for (line, id) in [("{'id': 7, 'method'", "7"), (r#"{"id":"a"}"#, r#""a""#), ("{", "null")]
        {
            let expected = format!(r#"{{"id":{id},"error":{{"code":"invalid_call""#);
            assert!(replies(&[line]).0.starts_with(&expected), "{line}");
        }
    }
}
