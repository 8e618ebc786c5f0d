//! Messages that arrive one on each line, as they do over stdio.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rmcp::model::ErrorCode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::envelope::Envelope;
use super::{
    Kind, MAX_MESSAGE_BYTES, MAX_QUICK_BYTES, Unreadable, cannot_read, parse, prepare, too_large,
};
use crate::core::text::BOM;
use crate::resources::blocking;

/// How many places on a line of other text are tried as the start of a message.
const MAX_STARTS: usize = 4;

#[derive(Debug)]
pub enum Received<M> {
    Message(M),
    /// A message that follows other text on its line. The peer may have printed that text without a
    /// newline, or it may only be quoting the message in a log.
    AfterText(M),
    Unreadable(Unreadable),
}

/// Dropping a call of `next` loses nothing, so it may be used in `select!`.
pub type Incoming<M> = BoxStream<'static, Received<M>>;

/// The messages in `input`, until it ends or fails.
pub fn receive<M: DeserializeOwned + Send + 'static>(
    input: impl AsyncRead + Send + Unpin + 'static,
) -> Incoming<M> {
    let lines = stream::unfold(BufReader::new(input), async |mut input| {
        let line = read_at_most(&mut input, MAX_MESSAGE_BYTES + 1).await?;
        let received = if line.len() > MAX_MESSAGE_BYTES {
            Vec::from_iter(skip_long_line(&mut input, line).await.map(Received::Unreadable))
        } else {
            blocking::run_if(line.len() > MAX_QUICK_BYTES, move || messages_in(&line)).await
        };
        Some((stream::iter(received), input))
    });
    lines.flatten().fuse().boxed()
}

/// The next line with its ending, or the start of it. At the end of the input there is none.
pub(super) async fn read_at_most(
    input: &mut (impl AsyncBufRead + Unpin),
    max_bytes: usize,
) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let length = input.take(max_bytes as u64).read_until(b'\n', &mut line).await.ok()?;
    (length > 0).then_some(line)
}

async fn skip_long_line(
    input: &mut (impl AsyncBufRead + Unpin),
    start: Vec<u8>,
) -> Option<Unreadable> {
    let mut has_ended = start.ends_with(b"\n");
    let mut envelope = blocking::run(move || {
        let mut envelope = Envelope::default();
        envelope.push(&start);
        envelope
    })
    .await;
    while !has_ended && let Some(piece) = read_at_most(input, MAX_QUICK_BYTES).await {
        envelope.push(&piece);
        has_ended = piece.ends_with(b"\n");
    }
    envelope.unreadable(too_large())
}

fn messages_in<M: DeserializeOwned>(line: &[u8]) -> Vec<Received<M>> {
    let line = prepare(line);
    let line = line.trim_start_matches(BOM).trim();
    if let Ok(message) = serde_json::from_str(line) {
        return vec![Received::Message(message)];
    }
    let read = |text: &str| match parse(text) {
        Ok(message) => Some(Received::Message(message)),
        Err(unreadable) => unreadable.map(Received::Unreadable),
    };
    if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(line) {
        return batch.into_iter().filter_map(|message| read(message.get())).collect();
    }
    if line.starts_with(r#""jsonrpc""#) {
        let error = cannot_read(ErrorCode::PARSE_ERROR, "it is spread over several lines");
        return vec![Received::Unreadable(Unreadable { kind: Kind::Unknown, id: None, error })];
    }
    if !line.starts_with('{') {
        let mut starts = line.match_indices("{\"").take(MAX_STARTS);
        let message = starts.find_map(|(start, _)| serde_json::from_str(&line[start..]).ok());
        return Vec::from_iter(message.map(Received::AfterText));
    }
    // The peer may have left out the newline between two messages.
    let mut values = serde_json::Deserializer::from_str(line).into_iter::<&RawValue>();
    let mut received = Vec::new();
    let mut end = 0;
    while let Some(Ok(value)) = values.next() {
        received.extend(read(value.get()));
        end = values.byte_offset();
    }
    received.extend(read(&line[end..]));
    received
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rmcp::model::ServerJsonRpcMessage;

    use super::*;

    const REPLY: &str = r#"{"jsonrpc":"2.0","id":7,"result":{}}"#;

    fn kinds(line: &str) -> Vec<&'static str> {
        let kind = |received| match received {
            Received::<ServerJsonRpcMessage>::Message(_) => "message",
            Received::AfterText(_) => "after text",
            Received::Unreadable(_) => "unreadable",
        };
        messages_in(line.as_bytes()).into_iter().map(kind).collect()
    }

    #[test]
    fn every_message_on_a_line_is_found() {
        let cases: [(String, &[&str]); 8] = [
            (format!("{BOM}{REPLY}\r\n"), &["message"]),
            (format!("[{REPLY},{REPLY}]"), &["message", "message"]),
            (format!("{REPLY}{REPLY} done"), &["message", "message"]),
            (format!("{REPLY}{}", &REPLY[..30]), &["message", "unreadable"]),
            (format!("[info] working...{REPLY}"), &["after text"]),
            (format!("sending {}", &REPLY[..30]), &[]),
            (r#"  "jsonrpc": "2.0","#.into(), &["unreadable"]),
            ("\n".into(), &[]),
        ];
        for (line, expected) in cases {
            assert_eq!(kinds(&line), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn a_reply_that_starts_well_is_never_dropped(rest in r#"(NaN|\\ud83d|[{}\[\]",:1\\ é]){0,12}"#) {
            let line = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{rest}"#);
            prop_assert!(!kinds(&line).is_empty());
        }
    }
}
