//! Keeping the values of secrets out of outcomes and logs.

use std::ops::Range;

use anyhow::{Result, anyhow};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::json;

use crate::core::json::Json;
use crate::core::outcome::Health;
use crate::core::text;

const MASKED: &str = "***";
/// A line of a secret, or a string in one that is JSON, is masked alone if it has this many bytes.
const SHORTEST_PART: usize = 6;
/// The longest spelling of one byte: `\u0041`, escaped twice more.
const MOST_BYTES_PER_BYTE: usize = 9;
/// Masking these would turn an unhealthy result into a healthy one.
const HEALTH_WORDS: [&str; 4] = ["healthy", "severity", "warning", "unknown"];

/// Finds secrets as they are, and as JSON, a Python `repr` or a URL would escape them.
#[derive(Clone, Default)]
pub struct Mask {
    pattern: Option<Regex>,
    longest: usize,
    /// Secrets that are JSON objects or arrays, as they would stand in a result.
    documents: Vec<Json>,
}

impl Mask {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self> {
        let whole: Vec<&str> = secrets.collect();
        let documents = whole.iter().filter(|secret| secret.trim_start().starts_with(['{', '[']));
        let documents: Vec<Json> = documents.flat_map(|secret| secret.parse()).collect();
        let values: Vec<String> =
            documents.iter().flat_map(|document| string_values(document.as_str())).collect();
        let parts = whole
            .iter()
            .flat_map(|secret| secret.lines().map(str::trim))
            .chain(values.iter().map(String::as_str));
        let mut secrets: Vec<&str> = parts.filter(|part| part.len() >= SHORTEST_PART).collect();
        secrets.extend(whole.iter().copied().chain(documents.iter().map(Json::as_str)));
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
        Ok(Self { pattern: Some(pattern), longest, documents })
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
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let hide = |text: String, document: &Json| text.replace(document.as_str(), &quoted(MASKED));
        // Without a string in it, a document could also stand inside a string.
        let documents = self.documents.iter().filter(|document| document.as_str().contains('"'));
        let text = documents.fold(json.as_str().to_owned(), hide);
        let mask = |token: &str| match pattern.find(token.as_bytes()) {
            Some(_)
                if token.starts_with('"') && !HEALTH_WORDS.contains(&token.trim_matches('"')) =>
            {
                quoted(
                    serde_json::from_str::<String>(token)
                        .map(|text| self.text(&text))
                        .as_deref()
                        .unwrap_or(MASKED),
                )
            }
            // Digits inside a longer number are chance.
            Some(found) if found.len() == token.len() && token.parse::<f64>().is_ok() => {
                quoted(MASKED)
            }
            _ => token.to_owned(),
        };
        let health = Health::of_result(&json).unwrap_or(Health::Unknown);
        let masked = Json::from_compact(tokens(&text).map(mask).collect::<String>().into_bytes());
        masked.filter(|masked| Health::of_result(masked).unwrap_or(Health::Unknown) == health).unwrap_or_else(|| {
            Json::of(&json!({ "healthy": health == Health::Healthy, "severity": health.to_string(), "summary": MASKED }))
        })
    }
}

/// The strings in compact JSON that are not keys.
fn string_values(json: &str) -> Vec<String> {
    let tokens: Vec<&str> = tokens(json).collect();
    tokens
        .windows(2)
        .filter(|pair| pair[1] != ":")
        .flat_map(|pair| serde_json::from_str(pair[0]))
        .collect()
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
    let in_form = if c == ' ' { r"|\+" } else { "" };
    format!(r"(?:\\{{1,7}}{after_backslash}|{itself}|{utf16}|{by_bytes}{in_form})")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
        assert_eq!(mask_json("543", "[1954321]"), "[1954321]");
        assert_eq!(
            mask_json("{\n \"a\": \"hunter2\"}", r#"["hunter2",{"a":"hunter2"}]"#),
            r#"["***","***"]"#
        );
        assert!(
            mask_json(r#"{"healthy": false}"#, r#"{"healthy":false}"#)
                .starts_with(r#"{"healthy":false,"s"#)
        );
        assert_eq!(mask_json("é/x", r#"["\u00E9\/\u0078!"]"#), r#"["***!"]"#);
        assert_eq!(mask_json(r#"{"key":"k"}"#, r#"{"config":{"key":"k"}}"#), r#"{"config":"***"}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::core::seeded() })]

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
