//! Carrying integers beyond 64 bits through the protocol library, which would round them to floats.
//!
//! On its way in, such an integer is wrapped in a marked string. It is unwrapped wherever the
//! library's values become JSON text again.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::Serialize;

use crate::core::json::Json;
use crate::core::text::pattern;

/// It is random, so that no string from elsewhere is taken for an integer.
static MARK: LazyLock<String> = LazyLock::new(|| format!("integer{:032x}:", fastrand::u128(..)));

pub fn wrap(json: Cow<'_, str>) -> Cow<'_, str> {
    static MANY_DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9]{19}"));
    static STRING_OR_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?s-u)"(?:[^"\\]|\\.)*"?|-?[0-9][-+.0-9eE]*"#));
    if !MANY_DIGITS.is_match(json.as_bytes()) {
        return json;
    }
    let wrapped = STRING_OR_NUMBER.replace_all(json.as_bytes(), |token: &Captures| {
        match str::from_utf8(&token[0]) {
            Ok(number) if is_big_integer(number) => format!("\"{}{number}\"", *MARK).into_bytes(),
            _ => token[0].to_vec(),
        }
    });
    String::from_utf8_lossy(&wrapped).into_owned().into()
}

/// Serializes a value, with its wrapped integers as numbers again.
pub fn to_json(value: &impl Serialize) -> Json {
    static WRAPPED: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!("\"{}(-?[0-9]+)\"", *MARK)));
    let json = Json::of(value);
    if !json.as_str().contains(&*MARK) {
        return json;
    }
    let unwrapped = WRAPPED.replace_all(json.as_str().as_bytes(), b"$1").into_owned();
    Json::from_compact(unwrapped).unwrap_or(json)
}

fn is_big_integer(token: &str) -> bool {
    let digits = token.strip_prefix('-').unwrap_or(token);
    digits.bytes().all(|byte| byte.is_ascii_digit())
        && !digits.starts_with('0')
        && token.parse::<i64>().is_err()
        && token.parse::<u64>().is_err()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn every_integer_and_string_comes_back_as_it_was(
            number in "-?[1-9][0-9]{17,22}",
            text in r#"(\\"|\\\\|é|123456789012345678901){0,4}"#,
        ) {
            let json = format!(r#"{{"{text}":["{text}",{number},0.5,"{number}"]}}"#);
            let value: serde_json::Value = serde_json::from_str(&wrap((&json).into())).unwrap();
            prop_assert_eq!(to_json(&value).into_string(), json);
        }
    }
}
