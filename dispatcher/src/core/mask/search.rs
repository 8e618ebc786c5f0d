//! Finding secrets in a text in which any of their characters may be escaped.
//!
//! The secret `a/b` may be printed as `a/b`, `a\/b`, `a%2Fb` and in many more ways, too many to
//! list for a long secret. So the search has two steps. Aho-Corasick finds the few places where a
//! secret may begin, and each secret is then compared with the text there, character by character.
//! The text is never decoded or copied, so its size does not matter for memory.

use std::cmp::Reverse;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;

use super::escapes;

/// How many characters of each secret the first step looks for.
const PREFIX_CHARS: usize = 16;
/// A DFA is the fastest kind of automaton, but it takes tens of kilobytes for each secret.
const MAX_SECRETS_IN_DFA: usize = 100;

const BASIC: &str = "Basic ";

pub struct Searcher {
    /// The longest comes first, because one secret may begin with another.
    secrets: Vec<String>,
    beginnings: AhoCorasick,
}

impl Searcher {
    /// None of the secrets may be empty.
    pub fn new(mut secrets: Vec<String>) -> Result<Self> {
        secrets.sort_unstable();
        secrets.dedup();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let kind = (secrets.len() <= MAX_SECRETS_IN_DFA).then_some(AhoCorasickKind::DFA);
        let beginnings = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .kind(kind)
            .build(secrets.iter().flat_map(|secret| beginnings(secret)).chain([BASIC.into()]))
            .context("the secrets are too long to mask")?;
        Ok(Self { secrets, beginnings })
    }

    /// The most bytes that [`Self::find`] can return.
    pub fn longest_match(&self) -> usize {
        self.secrets.first().map_or(0, |longest| longest.len() * escapes::MAX_GROWTH)
    }

    /// The first secret in `text` that starts at `from` or later.
    pub fn find(&self, text: &[u8], mut from: usize) -> Option<Range<usize>> {
        let mut comparison = Comparison::default();
        loop {
            let start = self.beginnings.find(Input::new(text).range(from..))?.start();
            for secret in &self.secrets {
                if let Some(length) = comparison.matched_length(secret, &text[start..]) {
                    return Some(start..start + length);
                }
            }
            if let Some(login) = self.basic_login_at(text, start) {
                return Some(login);
            }
            from = start + 1;
        }
    }

    /// The Base64 of a header such as `Authorization: Basic dXNlcjpwYXNz`, if it holds a secret.
    /// `curl -v` and debug logs print it.
    fn basic_login_at(&self, text: &[u8], start: usize) -> Option<Range<usize>> {
        let encoded = text[start..].strip_prefix(BASIC.as_bytes())?;
        let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        let length = encoded.iter().take_while(is_base64).count();
        let login = BASE64_STANDARD.decode(&encoded[..length]).ok()?;
        let is_in_login = |secret: &String| memmem::find(&login, secret.as_bytes()).is_some();
        let start = start + BASIC.len();
        self.secrets.iter().any(is_in_login).then_some(start..start + length)
    }
}

/// Every way of writing `secret` begins with one of these. For `ab/` they are the escapes of `a`,
/// then `a\u`, `a\\`, `ab\`, `ab%` and `ab/`.
fn beginnings(secret: &str) -> Vec<String> {
    let mut beginnings = Vec::new();
    let mut prefix = String::new();
    for character in secret.chars().take(PREFIX_CHARS) {
        if prefix.is_empty() {
            // The markers would do here too, but with no prefix they match nearly every escape.
            beginnings.extend(escapes::beginnings(character));
        } else {
            for marker in escapes::markers(character) {
                beginnings.push(format!("{prefix}{marker}"));
            }
        }
        prefix.push(character);
    }
    beginnings.push(prefix);
    beginnings
}

/// The buffers for comparing a secret with a text, kept from one comparison to the next.
#[derive(Default)]
struct Comparison {
    /// Where in the text the characters compared so far can end. There may be several places:
    /// `\\` is either one escaped backslash, or a plain one and the start of what follows.
    ends: Vec<usize>,
    next_ends: Vec<usize>,
}

impl Comparison {
    /// The length of the longest spelling of `secret` that `text` starts with.
    fn matched_length(&mut self, secret: &str, text: &[u8]) -> Option<usize> {
        // Most comparisons are decided before the first escape, and up to there bytes are enough.
        let is_plain =
            |(wanted, found): &(u8, &u8)| wanted == *found && !escapes::FIRST_BYTES.contains(found);
        let plain_length = secret.bytes().zip(text).take_while(is_plain).count();
        if plain_length == secret.len() {
            return Some(plain_length);
        }
        if !escapes::FIRST_BYTES.contains(text.get(plain_length)?) {
            return None;
        }
        let rest = secret.get(plain_length..)?;
        self.ends.clear();
        self.ends.push(plain_length);
        for character in rest.chars() {
            self.next_ends.clear();
            for &at in &self.ends {
                escapes::for_each_spelling(character, &text[at..], |length| {
                    self.next_ends.push(at + length);
                });
            }
            if self.next_ends.is_empty() {
                return None;
            }
            self.next_ends.sort_unstable();
            self.next_ends.dedup();
            std::mem::swap(&mut self.ends, &mut self.next_ends);
        }
        self.ends.last().copied()
    }
}
