//! Finding the `id` of a message that is broken, or too large to keep.

use std::sync::LazyLock;

use regex::bytes::Regex;
use rmcp::model::{ErrorData, RequestId};

use super::{Kind, Unreadable};
use crate::core::text;

const MAX_BYTES: usize = 4096;
const MAX_STRING_BYTES: usize = 256;

/// The outermost level of a JSON object. Nested values and the ends of long strings are left out,
/// so `{"result":{"id":1},"id":7}` is kept as `{"result":,"id":7}`.
#[derive(Default)]
pub struct Envelope {
    kept: Vec<u8>,
    depth: usize,
    /// Inside a string, how long it is so far.
    string_bytes: Option<usize>,
    is_escaped: bool,
}

impl Envelope {
    /// Takes the next bytes of the message.
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            match (&mut self.string_bytes, byte) {
                (Some(_), b'"') if !self.is_escaped => self.string_bytes = None,
                (Some(length), _) => {
                    *length += 1;
                    self.is_escaped = byte == b'\\' && !self.is_escaped;
                }
                (None, b'"') => self.string_bytes = Some(0),
                (None, b'{' | b'[') => self.depth += 1,
                (None, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (None, _) => {}
            }
            if self.depth.max(depth_before) == 1
                && self.string_bytes.is_none_or(|length| length <= MAX_STRING_BYTES)
                && self.kept.len() < MAX_BYTES
            {
                self.kept.push(byte);
            }
        }
    }

    /// What is known of the message, or `None` if nothing shows that it is JSON-RPC.
    pub fn unreadable(&self, error: ErrorData) -> Option<Unreadable> {
        let has = |key| self.has(key);
        let id = self.id();
        let kind = if has("result") || has("error") && (has("jsonrpc") || id.is_some()) {
            Kind::Reply
        } else if has("method") {
            Kind::Request
        } else if has("jsonrpc") {
            Kind::Unknown
        } else {
            return None;
        };
        Some(Unreadable { kind, id, error })
    }

    pub fn has(&self, key: &str) -> bool {
        static KEY: LazyLock<Regex> = LazyLock::new(|| text::pattern(r#"(?-u)[{,]\s*"(\w+)"\s*:"#));
        KEY.captures_iter(&self.kept).any(|found| &found[1] == key.as_bytes())
    }

    /// A number counts only if something follows it, since the message may have been cut inside it.
    fn id(&self) -> Option<RequestId> {
        static ID: LazyLock<Regex> = LazyLock::new(|| {
            text::pattern(r#"(?-u)[{,]\s*"id"\s*:\s*(-?\d+|"(?:[^"\\]|\\.)*")\s*[,}]"#)
        });
        serde_json::from_slice(&ID.captures(&self.kept)?[1]).ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn the_outer_id_is_found_in_pieces_of_any_size(
            text in r#"("id":1,|[{}\[\]"\\é]){0,120}"#,
            id in any::<i32>(),
            piece in 1..40usize,
        ) {
            let message = json!({"note": text, "result": {"id": 0, "list": [text]}, "id": id});
            let mut envelope = Envelope::default();
            for bytes in message.to_string().as_bytes().chunks(piece) {
                envelope.push(bytes);
            }
            prop_assert_eq!(envelope.id(), Some(RequestId::Number(id.into())));
        }
    }
}
