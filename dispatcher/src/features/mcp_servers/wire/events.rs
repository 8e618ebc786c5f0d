//! Reading a stream of server-sent events, each of bounded size.
//!
//! The protocol library's reader is private, and the one that it builds on has no bound and refuses
//! fields that the standard says to ignore.

use futures_util::{Stream, StreamExt, stream};
use sse_stream::Sse;
use tokio::io::AsyncBufRead;

use super::MAX_MESSAGE_BYTES;
use super::lines::read_at_most;
use crate::core::text::BOM;

#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The events in `body`. They end after one that is too large.
pub fn read(body: impl AsyncBufRead + Unpin) -> impl Stream<Item = Result<Sse, TooLarge>> {
    let lines = stream::unfold(Some((body, Sse::default())), async |state| {
        let (mut body, mut event) = state?;
        let room = MAX_MESSAGE_BYTES.saturating_sub(event.data.as_ref().map_or(0, String::len));
        let bytes = read_at_most(&mut body, room + 1).await?;
        if bytes.len() > room {
            return Some((vec![Err(TooLarge)], None));
        }
        // A lone carriage return ends a line too.
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
        let lines = text.trim_start_matches(BOM).split_terminator(['\r', '\n']);
        let complete = lines.filter_map(|line| add_line(&mut event, line)).map(Ok).collect();
        Some((complete, Some((body, event))))
    });
    lines.flat_map(stream::iter)
}

/// Returns the event if the line completes it.
fn add_line(event: &mut Sse, line: &str) -> Option<Sse> {
    if line.is_empty() {
        return Some(std::mem::take(event)).filter(|event| *event != Sse::default());
    }
    let (field, value) = line.split_once(':').unwrap_or((line, ""));
    let value = value.strip_prefix(' ').unwrap_or(value);
    match (field, &mut event.data) {
        ("data", Some(data)) => data.extend(["\n", value]),
        ("data", None) => event.data = Some(value.to_owned()),
        ("event", _) => event.event = Some(value.to_owned()),
        ("id", _) => event.id = Some(value.to_owned()),
        ("retry", _) => event.retry = value.parse().ok().or(event.retry),
        _ => {}
    }
    None
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    fn events(body: &str) -> Vec<Result<Sse, TooLarge>> {
        read(body.as_bytes()).collect().now_or_never().unwrap()
    }

    #[test]
    fn comments_unknown_fields_and_an_unfinished_event_are_ignored() {
        let body = ": ping\n\nother: x\nid: 1\nid: 2\nretry: 5\nevent: e\ndata:a\n\ndata: cut\n";
        let event = Sse { retry: Some(5), ..Sse::default().id("2").event("e").data("a") };
        assert_eq!(events(body), [Ok(event)]);
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn data_comes_back_with_any_line_ending(
            lines in prop::collection::vec("[ :aé]{0,4}", 1..4),
            ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        ) {
            let fields: String = lines.iter().map(|line| format!("data: {line}{ending}")).collect();
            let event = || Ok(Sse::default().data(lines.join("\n")));
            prop_assert_eq!(events(&format!("{fields}{ending}").repeat(2)), [event(), event()]);
        }
    }
}
