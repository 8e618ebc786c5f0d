//! Making the text in a JSON document valid Unicode.

use std::borrow::Cow;

const ESCAPE_BYTES: usize = r"\ud83d".len();

/// Returns `json` with U+FFFD in place of bytes that are not UTF-8, and of each escape that is half
/// of a surrogate pair.
///
/// JavaScript writes `"\ud83d"` when a text has been cut inside an emoji. JSON allows that, but a
/// Rust string cannot hold it, so serde_json would refuse the whole document.
pub fn with_valid_unicode(json: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(json);
    let mut at = 0;
    while let Some(offset) = text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += offset;
        at += match (code_unit(&text, at), code_unit(&text, at + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 2 * ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => {
                text.to_mut().replace_range(at..at + ESCAPE_BYTES, r"\ufffd");
                ESCAPE_BYTES
            }
            // The escaped character is skipped too, since it may be a backslash.
            _ => 2,
        };
    }
    text
}

/// The value of the `\uXXXX` that starts at byte `at`, if one does.
fn code_unit(text: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_is_invalid_is_replaced() {
        let cases: [(&[u8], &str); 7] = [
            (br#""cut \ud83d""#, "cut \u{fffd}"),
            (br#""\uDE00 rest""#, "\u{fffd} rest"),
            (br#""\ud83d\ud83d\ude00""#, "\u{fffd}😀"),
            (br#""\ud83d\n""#, "\u{fffd}\n"),
            (br#""\\ud83d""#, r"\ud83d"),
            (br#""\\\ud83d""#, "\\\u{fffd}"),
            (b"\"\xf0\x9f\"", "\u{fffd}"),
        ];
        for (json, text) in cases {
            assert_eq!(serde_json::from_str::<String>(&with_valid_unicode(json)).unwrap(), text);
        }
    }

    proptest! {
        #![proptest_config(crate::core::seeded())]

        #[test]
        fn it_agrees_with_lossy_utf16(
            units in prop::collection::vec(prop_oneof![0xd7fe..0xe002u16, any::<u16>()], 0..8),
        ) {
            let escapes: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
            let json = format!("\"{escapes}\"");
            let text: String = serde_json::from_str(&with_valid_unicode(json.as_bytes())).unwrap();
            prop_assert_eq!(text, String::from_utf16_lossy(&units));
        }

        #[test]
        fn broken_text_keeps_its_length(text in r#"(\\|\\u|d8|dc|00|é|"){0,12}"#) {
            prop_assert_eq!(with_valid_unicode(text.as_bytes()).len(), text.len());
        }
    }
}
