//! Keeping the values of secrets out of outcomes and logs.

pub mod credentials;
pub mod dotenv;
mod escapes;
mod search;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use self::search::Searcher;
use crate::core::json::Json;
use crate::core::outcome::Health;
use crate::core::text;

const MASKED: &str = "***";
const MASKED_JSON: &str = "\"***\"";
/// A script may print only one line of a secret, or one string of a secret that is JSON. Such a
/// part is masked too, unless it is so short that it would match ordinary text.
const MIN_PART_BYTES: usize = 6;
/// Masking these would turn an unhealthy result into a healthy one.
const HEALTH_WORDS: [&str; 4] = ["healthy", "severity", "warning", "unknown"];

/// Replaces secrets with `***`, also where JSON, Python, a shell, HTML or a URL has escaped them.
#[derive(Clone, Default)]
pub struct Mask {
    /// `None` if there are no secrets.
    searcher: Option<Arc<Searcher>>,
    /// The secrets that are JSON objects or arrays, without whitespace, as a result would hold
    /// them.
    documents: Arc<[Json]>,
}

impl Mask {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut hidden = Vec::new();
        let mut documents = Vec::new();
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            let mut parts: Vec<String> =
                secret.lines().map(|line| line.trim().to_owned()).collect();
            if secret.trim_start().starts_with(['{', '['])
                && let Ok(document) = secret.parse::<Json>()
            {
                parts.extend(string_values(document.as_str()));
                hidden.push(document.as_str().to_owned());
                documents.push(document);
            }
            hidden.push(secret.to_owned());
            hidden.extend(parts.into_iter().filter(|part| part.len() >= MIN_PART_BYTES));
        }
        if hidden.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { searcher: Some(Arc::new(Searcher::new(hidden)?)), documents: documents.into() })
    }

    /// Whether there are no secrets, so that masking changes nothing.
    pub fn is_empty(&self) -> bool {
        self.searcher.is_none()
    }

    /// The most bytes that one secret can take up in a text, when all of it is escaped.
    pub fn longest_match(&self) -> usize {
        self.searcher.as_ref().map_or(0, |searcher| searcher.longest_match())
    }

    /// Returns `bytes[part]`, masked. A secret that lies across an end of `part` is masked too.
    pub fn part(&self, bytes: &[u8], part: Range<usize>) -> Vec<u8> {
        let mut masked = Vec::with_capacity(part.len());
        let mut copied_to = part.start;
        for secret in self.find_all(bytes).take_while(|secret| secret.start < part.end) {
            if secret.end > part.start {
                masked.extend_from_slice(&bytes[copied_to..secret.start.max(copied_to)]);
                masked.extend_from_slice(MASKED.as_bytes());
                copied_to = secret.end.min(part.end);
            }
        }
        masked.extend_from_slice(&bytes[copied_to..part.end]);
        masked
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8(self.part(text.as_bytes(), 0..text.len()))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// Like [`text::one_line`], but masks before it cuts, so that no half of a secret is left.
    pub fn line(&self, line: &str, max_chars: usize) -> String {
        // Removing control codes can join the pieces of a secret, so it is masked again afterwards.
        let uncut = text::one_line(&self.text(line), usize::MAX);
        text::one_line(&self.text(&uncut), max_chars)
    }

    /// Masks strings and numbers one by one, so that the whole is still JSON with the same health.
    pub fn json(&self, json: Json) -> Json {
        if self.find_all(json.as_str().as_bytes()).next().is_none() {
            return json;
        }
        let mut text = Cow::Borrowed(json.as_str());
        for document in self.documents.iter().map(Json::as_str) {
            // A document without quotes, such as `[1,2]`, might be inside a string. Replacing it
            // with a quoted `***` would then break the JSON.
            if document.contains('"') && text.contains(document) {
                text = Cow::Owned(text.replace(document, MASKED_JSON));
            }
        }
        let masked: String = tokens(&text).map(|token| self.token(token)).collect();

        let health_of = |json: &Json| Health::of_result(json).unwrap_or(Health::Unknown);
        let health = health_of(&json);
        match Json::from_compact(masked.into_bytes()) {
            Some(masked) if health_of(&masked) == health => masked,
            _ => Json::of(&json!({
                "healthy": health == Health::Healthy,
                "severity": health.to_string(),
                "summary": MASKED,
            })),
        }
    }

    /// Masks one of the [`tokens`] of a JSON text.
    fn token<'a>(&self, token: &'a str) -> Cow<'a, str> {
        let Some(secret) = self.find_all(token.as_bytes()).next() else { return token.into() };
        if token.starts_with('"') && !HEALTH_WORDS.contains(&token.trim_matches('"')) {
            return match serde_json::from_str::<String>(token) {
                Ok(string) => serde_json::Value::from(self.text(&string)).to_string().into(),
                Err(_) => MASKED_JSON.into(),
            };
        }
        // A secret's digits inside a longer number are a coincidence.
        let is_secret_number = secret.len() == token.len() && token.parse::<f64>().is_ok();
        if is_secret_number { MASKED_JSON.into() } else { token.into() }
    }

    /// Where the secrets are in `bytes`, from left to right and without overlaps.
    fn find_all(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            let found = self.searcher.as_ref()?.find(bytes, from)?;
            from = found.end;
            Some(found)
        })
    }
}

/// The strings in compact JSON that are not keys.
fn string_values(json: &str) -> Vec<String> {
    let tokens: Vec<&str> = tokens(json).collect();
    tokens
        .windows(2)
        .filter(|pair| pair[1] != ":")
        .filter_map(|pair| serde_json::from_str(pair[0]).ok())
        .collect()
}

/// Splits compact JSON into its strings, numbers, literals and punctuation.
fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (token, rest) = json.split_at(token_length(json.as_bytes())?);
        json = rest;
        Some(token)
    })
}

fn token_length(json: &[u8]) -> Option<usize> {
    if *json.first()? != b'"' {
        let punctuation = json.iter().position(|byte| b"{}[],:".contains(byte));
        return Some(punctuation.unwrap_or(json.len()).max(1));
    }
    let mut at = 1;
    loop {
        match json.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests;
