//! Keeping the values of secrets out of outcomes and logs.

use std::fmt::Write;
use std::ops::Range;

use anyhow::{Result, anyhow};
use regex::bytes::{Regex, RegexBuilder};

use crate::{Json, text};

const MASKED: &str = "***";
/// A line of a secret, such as a private key, is masked by itself if it has this many bytes.
const SHORTEST_LINE: usize = 6;
/// The longest spelling of one byte: `\u0041`, escaped twice more.
const MOST_BYTES_PER_BYTE: usize = 9;
/// Masking these would turn an unhealthy result into a healthy one.
const HEALTH_WORDS: [&str; 4] = ["healthy", "severity", "warning", "unknown"];

/// Finds secrets as they are, and as JSON, a Python `repr` or a URL would escape them.
#[derive(Clone, Default)]
pub struct Mask {
    pattern: Option<Regex>,
    longest: usize,
}

impl Mask {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self> {
        let lines =
            |secret: &'a str| secret.lines().map(str::trim).filter(|l| l.len() >= SHORTEST_LINE);
        let mut secrets: Vec<&str> =
            secrets.flat_map(|secret| lines(secret).chain([secret])).collect();
        secrets.retain(|secret| !secret.is_empty());
        // The first alternative that matches wins, and one secret may begin with another.
        secrets.sort_unstable_by_key(|secret| (usize::MAX - secret.len(), *secret));
        secrets.dedup();
        let Some(longest) = secrets.first().map(|secret| secret.len()) else {
            return Ok(Self::default());
        };
        let each: Vec<String> =
            secrets.iter().map(|secret| secret.chars().map(spellings).collect()).collect();
        let pattern =
            RegexBuilder::new(&each.join("|")).unicode(false).size_limit(256 << 20).build();
        // The library's message would quote the pattern.
        let pattern = pattern.map_err(|_| anyhow!("the secrets are too long to mask"))?;
        Ok(Self { pattern: Some(pattern), longest })
    }

    pub fn longest_match(&self) -> usize {
        self.longest * MOST_BYTES_PER_BYTE
    }

    /// `bytes[part]`, masking also a secret of which it holds only some.
    pub fn part(&self, bytes: &[u8], part: Range<usize>) -> Vec<u8> {
        let (mut masked, mut copied) = (Vec::with_capacity(part.len()), part.start);
        let found = self.pattern.iter().flat_map(|pattern| pattern.find_iter(bytes));
        for secret in found.filter(|secret| secret.end() > part.start && secret.start() < part.end)
        {
            masked.extend(&bytes[copied..secret.start().max(copied)]);
            masked.extend(MASKED.bytes());
            copied = secret.end().min(part.end);
        }
        masked.extend(&bytes[copied..part.end]);
        masked
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.part(text.as_bytes(), 0..text.len())).into_owned()
    }

    /// As [`text::one_line`], masking first so that the cut leaves no half of a secret.
    pub fn line(&self, line: &str, most: usize) -> String {
        text::one_line(&self.text(&text::one_line(&self.text(line), usize::MAX)), most)
    }

    /// Masks strings and numbers one by one, so that the whole is still JSON.
    pub fn json(&self, json: Json) -> Json {
        let Some(pattern) = self.pattern.as_ref().filter(|p| p.is_match(json.as_str().as_bytes()))
        else {
            return json;
        };
        let mut masked = String::with_capacity(json.as_str().len());
        for token in tokens(json.as_str()) {
            let is_data = token.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
            if is_data
                && !HEALTH_WORDS.contains(&token.trim_matches('"'))
                && pattern.is_match(token.as_bytes())
            {
                let text = serde_json::from_str::<String>(token).map(|text| self.text(&text));
                let _ = write!(
                    masked,
                    "{}",
                    serde_json::Value::from(text.as_deref().unwrap_or(MASKED))
                );
            } else {
                masked += token;
            }
        }
        // A secret that is itself JSON can span tokens.
        let whole = pattern.replace_all(masked.as_bytes(), |found: &regex::bytes::Captures<'_>| {
            let is_container = matches!(found[0], [b'{' | b'[', ..]);
            if is_container { format!("\"{MASKED}\"").into_bytes() } else { found[0].to_vec() }
        });
        Json::from_compact(whole.into_owned()).unwrap_or_else(|| Json::of(&MASKED))
    }
}

/// The strings, numbers, literals and punctuation of compact JSON.
fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let bytes = json.as_bytes();
        let length = match bytes.first()? {
            b'"' => {
                let mut end = 1;
                while *bytes.get(end)? != b'"' {
                    end += 1 + usize::from(bytes[end] == b'\\');
                }
                end + 1
            }
            _ => {
                bytes.iter().position(|byte| b"{}[],:".contains(byte)).unwrap_or(bytes.len()).max(1)
            }
        };
        let token;
        (token, json) = json.split_at(length);
        Some(token)
    })
}

/// A pattern for the ways in which one character is written.
fn spellings(c: char) -> String {
    let utf8 = |each: &dyn Fn(u8) -> String| c.to_string().bytes().map(each).collect::<String>();
    let itself = utf8(&|byte| format!(r"\x{byte:02x}"));
    let utf16: String = c
        .encode_utf16(&mut [0; 2])
        .iter()
        .map(|unit| format!(r"\\{{1,4}}u(?i:{unit:04x})"))
        .collect();
    if c.is_ascii_alphanumeric() {
        return format!("(?:{itself}|{utf16})");
    }
    let after_backslash = match c {
        '\n' => "n",
        '\r' => "r",
        '\t' => "t",
        '\u{8}' => "b",
        '\u{c}' => "f",
        _ => &itself,
    };
    let by_bytes = utf8(&|byte| format!(r"(?:%|\\{{1,4}}x)(?i:{byte:02x})"));
    format!(r"(?:\\{{1,7}}{after_backslash}|{itself}|{utf16}|{by_bytes})")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn mask_json(secret: &str, json: &str) -> String {
        Mask::new([secret].into_iter()).unwrap().json(json.parse().unwrap()).as_str().to_owned()
    }

    #[test]
    fn a_result_stays_json_and_keeps_its_health() {
        assert_eq!(mask_json("4711", r#"{"pin":4711,"n":1.10}"#), r#"{"pin":"***","n":1.10}"#);
        assert_eq!(
            mask_json("al", r#"{"healthy":false,"a":"pal"}"#),
            r#"{"healthy":false,"a":"p***"}"#
        );
        assert_eq!(mask_json("é/x", r#"["\u00E9\/\u0078!"]"#), r#"["***!"]"#);
        assert_eq!(mask_json(r#"{"key":"k"}"#, r#"{"config":{"key":"k"}}"#), r#"{"config":"***"}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::seeded() })]

        #[test]
        fn no_escaping_and_no_cut_reveals_a_secret(middle in "[a-c\"\\\\/\n é🙂]{0,8}", cut in 0..80usize) {
            let secret = format!("X{middle}Z");
            let mask = Mask::new([&*secret].into_iter()).unwrap();
            let once = json!({"a": format!("<{secret}>")}).to_string();
            for text in [json!([once]).to_string(), once] {
                let (bytes, cut) = (text.as_bytes(), cut.min(text.len()));
                let halves = [mask.part(bytes, 0..cut), mask.part(bytes, cut..bytes.len())].concat();
                prop_assert!(!halves.contains(&b'X') && !halves.contains(&b'Z'));
                prop_assert!(mask.json(text.parse().unwrap()).as_str().contains("<***>"));
            }
        }
    }
}
