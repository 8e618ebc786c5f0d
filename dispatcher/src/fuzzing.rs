//! What `tests/fuzz` drives: each parser that reads a script's bytes, with what must always hold.

use subagent_runner::protocol::Exit;

use crate::core::adapter::{Collector, Context};
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::output::{Finding, Routed, Router, StderrScanner};
use crate::core::task::Adapter;

const KEY: &str = "KEY";

/// The first byte is the size of the chunks in which the rest arrives.
fn chunked(data: &[u8]) -> (usize, &[u8]) {
    data.split_first().map_or((1, data), |(size, rest)| (usize::from(*size) + 1, rest))
}

fn collect(adapter: Adapter, bytes: &[u8], chunk: usize, code: i32) -> String {
    let mut collector = Collector::new(adapter, 1 << 20);
    bytes.chunks(chunk).for_each(|chunk| collector.feed(chunk));
    let context = Context {
        exit: Some(Exit::Code(code)),
        cause: None,
        mask: &Mask::default(),
        summary_chars: 200,
    };
    let stdout = collector.finish(None, &context).stdout;
    let result = if let Finding::Result { json, .. } = &stdout.finding { Some(json) } else { None };
    for json in result.into_iter().chain(&stdout.partial).map(Json::as_str) {
        assert!(
            !json.contains(['\n', '\r']) && json.parse::<Json>().is_ok(),
            "not one line of JSON: {json}"
        );
    }
    format!("{stdout:?}")
}

/// The result is one line of JSON, and the same however stdout is cut into chunks.
pub fn result_rule(data: &[u8]) {
    let (size, bytes) = chunked(data);
    assert_eq!(
        collect(Adapter::Json, bytes, size, 0),
        collect(Adapter::Json, bytes, usize::MAX, 0)
    );
}

/// Calls and data part in the same way however stdout is cut, and without the key all is data.
pub fn call_lines(data: &[u8]) {
    let (size, bytes) = chunked(data);
    let route = |size| {
        let mut router = Router::new(KEY, 200);
        let mut data = Vec::new();
        let mut calls = Vec::new();
        let mut take = |routed: Routed<'_>| match routed {
            Routed::Data(bytes) => data.extend_from_slice(bytes),
            Routed::Call(line) | Routed::Oversized(line) => calls.push(line.to_vec()),
        };
        bytes.chunks(size).for_each(|chunk| router.feed(chunk, &mut take));
        router.finish(&mut take);
        (data, calls)
    };
    let whole = route(usize::MAX);
    assert_eq!(route(size), whole);
    assert!(memchr::memmem::find(bytes, KEY.as_bytes()).is_some() || whole.0 == bytes);
}

/// A plugin's output gives one line of JSON, and any stderr gives a cause without control codes.
pub fn plugin_output(data: &[u8]) {
    let (size, bytes) = chunked(data);
    for adapter in [Adapter::Nagios, Adapter::Exit, Adapter::Text] {
        collect(adapter, bytes, size, size as i32 % 4);
    }
    let mut scanner = StderrScanner::default();
    bytes.chunks(size).for_each(|chunk| scanner.feed(chunk));
    let cause = scanner.finish(true).cause.unwrap_or_default();
    assert!(!Mask::default().line(&cause, 200).contains(char::is_control));
}
