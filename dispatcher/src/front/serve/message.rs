//! JSON-RPC 2.0 messages.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::core::json::{self, Json};
use crate::core::text;
use crate::core::tools::{Answer, ErrorCode, ToolError};

#[derive(Serialize)]
pub struct Fault {
    code: i32,
    message: String,
}

impl Fault {
    fn new(code: i32, message: impl Display) -> Self {
        Self { code, message: text::one_line(&format!("{message:#}"), 500) }
    }

    pub fn no_method(message: impl Display) -> Self {
        Self::new(-32601, message)
    }

    pub fn params(message: impl Display) -> Self {
        Self::new(-32602, message)
    }

    pub fn server(message: impl Display) -> Self {
        Self::new(-32000, message)
    }

    pub fn busy(unanswered: usize) -> Self {
        Self::server(format!("{unanswered} requests are unanswered already"))
    }
}

pub enum Incoming {
    Request {
        id: Option<Json>,
        method: String,
        params: Json,
    },
    /// The host's answer to `call_tool`.
    Response {
        id: String,
        answer: Answer,
    },
    Invalid {
        id: Json,
        fault: Fault,
    },
}

#[derive(Deserialize)]
struct Message {
    #[serde(default, deserialize_with = "json::present")]
    id: Option<Json>,
    method: Option<Json>,
    params: Option<Json>,
    #[serde(default, deserialize_with = "json::present")]
    result: Option<Json>,
    error: Option<serde_json::Value>,
}

impl Incoming {
    pub fn parse(line: io::Result<String>) -> Self {
        let invalid = |id: Option<Json>, code, why: &dyn Display| Self::Invalid {
            id: id.unwrap_or_else(|| Json::of(&())),
            fault: Fault::new(code, why),
        };
        let line = line.and_then(|line| {
            Ok(serde_json::from_str::<serde::de::IgnoredAny>(&line).map(|_| line)?)
        });
        let Message { id, method, params, result, error } =
            match line.map(|line| json::entry::parse_object(&line)) {
                Err(why) => return invalid(None, -32700, &format_args!("not JSON: {why}")),
                Ok(Err(why)) => return invalid(None, -32600, &why),
                Ok(Ok(message)) => message,
            };
        let text = |json: &Json| serde_json::from_str::<String>(json.as_str()).ok();
        let answer = match (method.as_ref().and_then(text), error, result) {
            (Some(method), ..) => {
                return Self::Request {
                    id,
                    method,
                    params: params.unwrap_or_else(Json::empty_object),
                };
            }
            (None, Some(error), _) => {
                let message =
                    error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
                let code =
                    error["code"].as_str().map_or(ErrorCode::Failed, |code| code.to_owned().into());
                Err(ToolError::new(code, message))
            }
            (None, None, Some(result)) => Ok(result),
            (None, None, None) => {
                return invalid(id, -32600, &"a request needs a `method`, which is a string");
            }
        };
        Self::Response { id: id.as_ref().and_then(text).unwrap_or_default(), answer }
    }
}

pub fn response(id: &Json, answer: &Result<Json, Fault>) -> Json {
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'a str,
        id: &'a Json,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<&'a Json>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Fault>,
    }
    Json::of(&Response {
        jsonrpc: "2.0",
        id,
        result: answer.as_ref().ok(),
        error: answer.as_ref().err(),
    })
}
