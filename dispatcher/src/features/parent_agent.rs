//! Tools that the parent agent implements, and the progress that it is told of.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde_json::json;
use subagent_runner::lock;
use tokio::sync::{mpsc, oneshot, watch};

use crate::core::json::Json;
use crate::core::tools::{Answer, ToolError};

/// A larger response waits until no other message does, so that such responses cannot pile up.
const MAX_ORDINARY_BYTES: usize = 2 << 20;

/// The client of `serve`, which the manual calls its host.
#[derive(Debug)]
pub struct ParentAgent {
    /// Lines of JSON-RPC on their way to it.
    outgoing: mpsc::Sender<Json>,
    /// How many responses wait for room among those.
    held_up: watch::Sender<usize>,
    tools: Mutex<BTreeMap<String, String>>,
    last_id: AtomicU64,
    waiting: Mutex<HashMap<String, oneshot::Sender<Answer>>>,
}

/// Forgets a request when its call is answered or cancelled.
struct Waiting<'a> {
    agent: &'a ParentAgent,
    id: String,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.agent.waiting).remove(&self.id);
    }
}

impl ParentAgent {
    pub fn new(outgoing: mpsc::Sender<Json>) -> Self {
        Self {
            outgoing,
            held_up: watch::Sender::new(0),
            tools: Mutex::default(),
            last_id: AtomicU64::new(0),
            waiting: Mutex::default(),
        }
    }

    /// Sends the response to one of its requests, once there is room for that.
    pub async fn respond(&self, response: Json) {
        let is_large = response.as_str().len() > MAX_ORDINARY_BYTES;
        let places = if is_large { self.outgoing.max_capacity() } else { 1 };
        let mut reserved = self.outgoing.try_reserve_many(places).ok();
        if reserved.is_none() {
            self.held_up.send_modify(|count| *count += 1);
            reserved = self.outgoing.reserve_many(places).await.ok();
            self.held_up.send_modify(|count| *count -= 1);
        }
        if let Some(place) = reserved.and_then(|mut places| places.next()) {
            place.send(response);
        }
    }

    /// Waits until it has caught up with its responses.
    pub async fn until_reading(&self) {
        let _ = self.held_up.subscribe().wait_for(|&count| count == 0).await;
    }

    pub fn register(&self, name: String, description: String) {
        lock(&self.tools).insert(name, description);
    }

    /// Each tool's description, by name.
    pub fn tools(&self) -> BTreeMap<String, String> {
        lock(&self.tools).clone()
    }

    pub async fn call(&self, task: &str, name: &str, params: Json) -> Answer {
        #[derive(Serialize)]
        struct Request<'a> {
            jsonrpc: &'a str,
            id: &'a str,
            method: &'a str,
            params: Params<'a>,
        }
        #[derive(Serialize)]
        struct Params<'a> {
            task: &'a str,
            name: &'a str,
            params: Json,
        }
        let number = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let waiting = Waiting { agent: self, id: format!("call-{number}") };
        let (answer, answered) = oneshot::channel();
        lock(&self.waiting).insert(waiting.id.clone(), answer);
        let request = Request {
            jsonrpc: "2.0",
            id: &waiting.id,
            method: "call_tool",
            params: Params { task, name, params },
        };
        let gone = || ToolError::failed("the host has gone");
        self.outgoing.send(Json::of(&request)).await.map_err(|_| gone())?;
        answered.await.map_err(|_| gone())?
    }

    /// An answer to a call that has been cancelled is dropped.
    pub fn answer(&self, id: &str, answer: Answer) {
        if let Some(call) = lock(&self.waiting).remove(id) {
            let _ = call.send(answer);
        }
    }

    /// Progress that the agent is too slow to read is dropped.
    pub fn progress(&self, task: &str, message: &str) {
        let params = json!({ "task": task, "message": message });
        let _ = self.outgoing.try_send(Json::of(
            &json!({ "jsonrpc": "2.0", "method": "progress", "params": params }),
        ));
    }
}
