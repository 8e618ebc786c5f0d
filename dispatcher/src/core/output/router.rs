//! Separating a script's tool calls from the rest of its stdout. A call must never be taken for the
//! result, and printed data must never be taken for a call.
//!
//! A call is a line whose top-level `rpc` is the task's key. It may also begin in the middle of a
//! line, after a record separator (RFC 7464), and the line then continues as if it were not there.

use memchr::memmem;

use crate::core::text::BOM;

const SEPARATOR: u8 = 0x1e;

#[derive(Debug, PartialEq, Eq)]
pub enum Routed<'a> {
    Data(&'a [u8]),
    /// A line that has the task's key. It may still be an invalid call.
    Call(&'a [u8]),
    /// The start of a call that was longer than allowed.
    Oversized(&'a [u8]),
}

/// What happens to the rest of the current line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    /// The line may be a call, so it is held back.
    Undecided,
    /// The line is not a call, so it is passed on as it arrives.
    Data,
    /// The line is a call that is too long.
    Dropped,
}

pub struct Router {
    key: String,
    max_call_bytes: usize,
    /// The start of a line that may turn out to be a call.
    held: Vec<u8>,
    rest: Rest,
}

impl Router {
    pub fn new(key: &str, max_call_bytes: usize) -> Self {
        Self { key: key.to_owned(), max_call_bytes, held: Vec::new(), rest: Rest::Undecided }
    }

    pub fn feed(&mut self, mut chunk: &[u8], take: &mut impl FnMut(Routed<'_>)) {
        let has_key = memmem::find(chunk, self.key.as_bytes()).is_some();
        while let Some(&first) = chunk.first() {
            if first == SEPARATOR {
                self.finish(take);
            }
            // Without the key, only the line that the chunk leaves unfinished can be a call.
            if !has_key
                && self.held.is_empty()
                && self.rest == Rest::Undecided
                && let Some(last) = memchr::memrchr(b'\n', chunk)
            {
                take(Routed::Data(&chunk[..=last]));
                chunk = &chunk[last + 1..];
                continue;
            }
            // A piece runs to the end of the line, or up to the next separator.
            let start = usize::from(first == SEPARATOR);
            let end = memchr::memchr2(b'\n', SEPARATOR, &chunk[start..])
                .map_or(chunk.len(), |at| start + at);
            let ends_line = chunk.get(end) == Some(&b'\n');
            let (piece, rest) = chunk.split_at(end + usize::from(ends_line));
            chunk = rest;
            self.add(piece, take);
            if ends_line {
                self.finish(take);
            }
        }
    }

    fn add(&mut self, piece: &[u8], take: &mut impl FnMut(Routed<'_>)) {
        match self.rest {
            Rest::Data => take(Routed::Data(piece)),
            Rest::Dropped => {}
            Rest::Undecided => {
                let free_bytes = self.max_call_bytes - self.held.len();
                let (fits, beyond) = piece.split_at(piece.len().min(free_bytes));
                self.held.extend_from_slice(fits);
                let is_full = !beyond.is_empty();
                if is_full && self.names_key() {
                    take(Routed::Oversized(body(&self.held)));
                    self.rest = Rest::Dropped;
                } else if is_full || !may_become_call(&self.held) {
                    take(Routed::Data(&self.held));
                    take(Routed::Data(beyond));
                    self.rest = Rest::Data;
                } else {
                    return;
                }
                self.held.clear();
            }
        }
    }

    /// Ends the current line.
    pub fn finish(&mut self, take: &mut impl FnMut(Routed<'_>)) {
        let line = body(&self.held);
        let is_call = self.names_key();
        take(if is_call { Routed::Call(line) } else { Routed::Data(&self.held) });
        self.held.clear();
        self.rest = Rest::Undecided;
    }

    /// Whether the held line is an object with `"rpc": "KEY"` at its top level. Single quotes count
    /// too, so that a script which prints a Python dict is told that its call is invalid.
    fn names_key(&self) -> bool {
        let line = body(&self.held);
        let follows_name = |at: usize| {
            let punctuation =
                line[..at].iter().rev().take_while(|byte| b"\"': ".contains(byte)).count();
            let name = line[..at - punctuation].strip_suffix(b"rpc");
            let before = name.and_then(|name| name.strip_suffix(b"\"").or(name.strip_suffix(b"'")));
            before.is_some_and(|before| depth(before) == Some(1))
                && matches!(line.get(at + self.key.len()), Some(b'"' | b'\''))
        };
        line.starts_with(b"{") && memmem::find_iter(line, self.key.as_bytes()).any(follows_name)
    }
}

/// How many brackets are open at the end of some JSON, which need not be valid. `None` if it ends
/// inside a string.
fn depth(json: &[u8]) -> Option<i64> {
    let mut depth = 0;
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => _ = bytes.next(),
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
    }
    (!in_string).then_some(depth)
}

/// Whether a line that starts like this can still be an object. 0xef is the first byte of a byte
/// order mark whose rest has not arrived yet.
fn may_become_call(start: &[u8]) -> bool {
    matches!(body(start), [] | [b'{' | 0xef, ..])
}

/// The line without a leading separator, byte order mark and whitespace.
fn body(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix(&[SEPARATOR]).unwrap_or(line);
    line.strip_prefix(BOM.as_bytes()).unwrap_or(line).trim_ascii_start()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Lines of stdout, and whether each is a call.
    const PARTS: &[(&str, bool)] = &[
        ("{\"rpc\":\"KEY\",\"id\":1}\n", true),
        (" {\"id\":2, \"rpc\": \"KEY\"}\r\n", true),
        ("{'rpc': 'KEY'}\n", true),
        ("{\"rpc\":\"KEY\",\"params\":\"longer than any call may be\"}\n", true),
        ("{\"rpc\":\"other\",\"id\":3}\n", false),
        ("{\"echo\":{\"rpc\":\"KEY\"}}\n", false),
        ("{\"echo\":{\"rpc\":\"KEY\"},\"pad\":\"longer than any call\"}\n", false),
        ("{\"v\":\"\\\"rpc\\\": KEY\"}\n", false),
        ("sent {\"rpc\":\"KEY\",\"id\":1}\n", false),
        ("{\"key\":\"KEY\"}\n", false),
        ("{\"result\":\"longer than any call may be, too\"}\n", false),
        ("\u{feff}{\n", false),
        ("\x1e\x1etext\n", false),
        ("\n", false),
    ];

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn however_stdout_is_chunked_the_calls_and_the_data_are_the_same(
            parts in prop::collection::vec((prop::sample::select(PARTS), any::<Option<prop::sample::Index>>()), 0..8),
            size in 1..90usize,
        ) {
            let mut stream = Vec::new();
            let mut data: Vec<u8> = Vec::new();
            let mut calls = 0;
            for ((part, is_call), interrupt) in parts {
                let mut bytes = part.as_bytes().to_vec();
                if !is_call {
                    data.extend(&bytes);
                    if let Some(at) = interrupt.filter(|_| !part.contains("KEY")).map(|at| at.index(bytes.len())) {
                        bytes.splice(at..at, *b"\x1e{\"rpc\":\"KEY\"}\n");
                        calls += 1;
                    }
                }
                calls += usize::from(is_call);
                stream.extend(bytes);
            }
            let mut router = Router::new("KEY", 40);
            let mut found_data = Vec::new();
            let mut found_calls = 0;
            let mut take = |routed: Routed<'_>| match routed {
                Routed::Data(bytes) => found_data.extend_from_slice(bytes),
                Routed::Call(_) | Routed::Oversized(_) => found_calls += 1,
            };
            stream.chunks(size).for_each(|chunk| router.feed(chunk, &mut take));
            router.finish(&mut take);
            prop_assert_eq!(found_data, data);
            prop_assert_eq!(found_calls, calls);
        }
    }
}
