//! Reading and writing MCP messages, for the dispatcher's client and for its server.
//!
//! The protocol library drops a message that it cannot parse, and whoever waits for that message
//! then waits for ever. So messages are read here. Invalid Unicode is repaired, and for any other
//! fault the waiting side gets an error.

mod big_integers;
mod envelope;
mod events;
mod http;
mod lines;
mod outgoing;
mod stdio;

use std::borrow::Cow;

use rmcp::model::{ErrorCode, ErrorData, RequestId};
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::big_integers::to_json;
use self::envelope::Envelope;
pub use self::http::HttpClient;
pub use self::lines::{Incoming, Received, receive};
pub use self::outgoing::Outgoing;
pub use self::stdio::StdioClient;
use crate::core::json::repair::with_valid_unicode;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A larger message is parsed or masked away from the async threads.
pub(super) const MAX_QUICK_BYTES: usize = 64 << 10;
/// The code of the error that stands in for a message that is too large. It lies outside the range
/// that JSON-RPC reserves.
pub(super) const TOO_LARGE: ErrorCode = ErrorCode(-31413);

/// Text that was meant as a message, and cannot be read as one.
#[derive(Debug)]
pub struct Unreadable {
    pub kind: Kind,
    pub id: Option<RequestId>,
    pub error: ErrorData,
}

/// What an unreadable message was meant to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has a `method`.
    Request,
    /// It has a `result` or an `error`.
    Reply,
    Unknown,
}

/// Rewrites JSON so that the protocol library can hold all of it. Use [`to_json`] to turn the
/// library's values into text again.
pub(super) fn prepare(json: &[u8]) -> Cow<'_, str> {
    big_integers::wrap(with_valid_unicode(json))
}

/// Reads one message, after [`prepare`]. The error is `None` if nobody can be waiting for the
/// text, as with a line of a log or a malformed notification.
#[expect(clippy::result_large_err, reason = "a message is larger still")]
fn parse<M: DeserializeOwned>(text: &str) -> Result<M, Option<Unreadable>> {
    serde_json::from_str(text).map_err(|why| {
        let mut envelope = Envelope::default();
        envelope.push(text.as_bytes());
        let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
        let code = if is_json { ErrorCode::INVALID_REQUEST } else { ErrorCode::PARSE_ERROR };
        let unreadable = envelope.unreadable(cannot_read(code, why))?;
        let is_request = unreadable.kind == Kind::Request && envelope.has("id");
        (unreadable.id.is_some() || is_request || !is_json).then_some(unreadable)
    })
}

fn cannot_read(code: ErrorCode, why: impl std::fmt::Display) -> ErrorData {
    ErrorData::new(code, format!("a message cannot be read: {why}"), None)
}

fn too_large() -> ErrorData {
    cannot_read(TOO_LARGE, format!("it is larger than {} MiB", MAX_MESSAGE_BYTES >> 20))
}

#[cfg(test)]
mod tests {
    use rmcp::model::ServerJsonRpcMessage;

    use super::*;

    #[test]
    fn unreadable_text_is_a_message_only_if_someone_may_wait_for_it() {
        use Kind::*;
        let cases = [
            (r#"{"jsonrpc":"2.0","id":7,"result":{"x":NaN}}"#, Some((Reply, Some(7)))),
            (r#"{"result":{"id":1,"x":NaN},"jsonrpc":"2.0","id":7}"#, Some((Reply, Some(7)))),
            (r#"{"id":7,"result":{}}"#, Some((Reply, Some(7)))),
            (r#"{"jsonrpc":"2.0","id":7,"error":"no"}"#, Some((Reply, Some(7)))),
            (r#"{"result":{"content":[{"text":"cut"#, Some((Reply, None))),
            (r#"{"jsonrpc":"2.0","id":7}"#, Some((Unknown, Some(7)))),
            (r#"{"jsonrpc":"2.0","id":7"#, Some((Unknown, None))),
            (r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{"#, Some((Request, Some(7)))),
            (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, Some((Request, None))),
            (r#"{"jsonrpc":"2.0","id":null,"result":{}}"#, None),
            (r#"{"method":"log"}"#, None),
            (r#"{"level":"info","id":7,"note":"\"result\":"}"#, None),
            (r#"{"level":"warn","error":NaN}"#, None),
            ("{'jsonrpc': '2.0', 'id': 7, 'result': {}}", None),
            ("Listening", None),
        ];
        for (text, expected) in cases {
            let found = parse::<ServerJsonRpcMessage>(text).unwrap_err();
            let expected = expected.map(|(kind, id)| (kind, id.map(RequestId::Number)));
            assert_eq!(found.map(|found| (found.kind, found.id)), expected, "{text}");
        }
    }
}
