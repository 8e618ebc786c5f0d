use proptest::prelude::*;

use super::*;

fn mask(secrets: &[&str]) -> Mask {
    Mask::new(secrets.iter().copied()).unwrap()
}

#[test]
fn a_secret_is_masked_however_it_is_escaped() {
    for (secret, written) in [
        ("a/b c", "a/b c"),
        ("a/b c", r"a\/b\ c"),
        ("a/b c", "a%2Fb+c"),
        ("a/b c", "a%2fb%20c"),
        ("a/b c", r"\u0061\/b+c"),
        ("a\"b\n", r#"a\"b\n"#),
        ("a\"b\n", r#"a\\\\\\\"b\\\\n"#),
        ("é🙂", r"\u00E9\ud83d\ude42"),
        ("é🙂", r"\xc3\xa9\xf0\x9f\x99\x82"),
        ("é🙂", "%C3%A9%F0%9F%99%82"),
        (" a+b", "+a%2Bb"),
        // The secret itself looks like an escape.
        ("a%41/", "a%2541%2F"),
        ("a%41/", "a%41%2F"),
        (r#"a\n""#, r#"a\\n\""#),
        (r#"a\n""#, r#"a\n\""#),
        ("longer-than-the-prefix/x", "longer-than-the-prefix%2Fx"),
    ] {
        assert_eq!(mask(&[secret]).text(&format!("<{written}>")), "<***>", "{written}");
    }
}

#[test]
fn the_text_before_a_secret_cannot_hide_it() {
    for (secret, text, masked) in [
        ("41/x", "100%41%2Fx", "100%***"),
        ("n/x", r"C:\n\/x", r"C:\***"),
        ("aab", "aaab", "a***"),
        ("ab", "abab", "******"),
    ] {
        assert_eq!(mask(&[secret]).text(text), masked);
    }
}

#[test]
fn text_that_only_resembles_a_secret_is_kept() {
    for text in ["a/b", "A/B C", "a%2Eb c", r"a\u002", "a%2", "a/b-c", r"a\b c", "a\\"] {
        assert_eq!(mask(&["a/b c"]).text(text), text);
    }
}

#[test]
fn the_longest_secret_wins() {
    assert_eq!(mask(&["decoy", "decoy-two"]).text("decoy-two, decoy-t"), "***, ***-t");
}

#[test]
fn the_parts_of_a_secret_are_masked_unless_they_are_short() {
    for (secret, text, masked) in [
        ("  sixsix\nfive5", "sixsix five5", "*** five5"),
        (r#"{"keyname": "sixsix", "b": "five5"}"#, "keyname sixsix five5", "keyname *** five5"),
        ("[1, 2]", "[1,2]", "***"),
    ] {
        assert_eq!(mask(&[secret]).text(text), masked);
    }
}

#[test]
fn a_mask_without_secrets_is_empty() {
    for (secrets, is_empty) in [(&[][..], true), (&[""], true), (&["", "x"], false)] {
        assert_eq!(mask(secrets).is_empty(), is_empty);
        assert_eq!(mask(secrets).longest_match() == 0, is_empty);
    }
}

#[test]
fn a_line_is_masked_before_it_is_cut_and_after_it_is_cleaned() {
    let mask = mask(&["decoy-token"]);
    assert_eq!(mask.line("is decoy-token", 8), "is ***");
    assert_eq!(mask.line("is decoy\0-token", 8), "is ***");
}

#[test]
fn a_result_stays_json_and_keeps_its_health() {
    for (secret, json, masked) in [
        ("4711", r#"{"pin":4711,"n":1.10}"#, r#"{"pin":"***","n":1.10}"#),
        ("al", r#"{"healthy":false,"a":"pal"}"#, r#"{"healthy":false,"a":"p***"}"#),
        ("543", "[1954321]", "[1954321]"),
        ("{\n \"a\": \"hunter2\"}", r#"["hunter2",{"a":"hunter2"}]"#, r#"["***","***"]"#),
        ("é/x", r#"["\u00E9\/\u0078!"]"#, r#"["***!"]"#),
        (r#"{"key":"k"}"#, r#"{"config":{"key":"k"}}"#, r#"{"config":"***"}"#),
        (
            r#"{"healthy": false}"#,
            r#"{"healthy":false}"#,
            r#"{"healthy":false,"severity":"critical","summary":"***"}"#,
        ),
    ] {
        assert_eq!(mask(&[secret]).json(json.parse().unwrap()).as_str(), masked);
    }
}

/// Writes `character` in one of four styles.
fn escape(character: char, style: u8) -> String {
    let plain = character.to_string();
    match style {
        0 => character.encode_utf16(&mut [0; 2]).iter().map(|u| format!(r"\\\\u{u:04X}")).collect(),
        _ if character.is_ascii_alphanumeric() => plain,
        1 => plain.bytes().map(|byte| format!("%{byte:02x}")).collect(),
        2 => plain.bytes().map(|byte| format!(r"\x{byte:02x}")).collect(),
        _ => plain,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..crate::core::seeded() })]

    #[test]
    fn no_escaping_and_no_cut_reveals_a_secret(middle in "[a-c\"\\\\/\n é🙂]{0,8}", cut in 0..80usize) {
        let mask = mask(&[&format!("X{middle}Z")]);
        let once = json!({"a": format!("<X{middle}Z>")}).to_string();
        for text in [json!([once]).to_string(), once] {
            let bytes = text.as_bytes();
            let cut = cut.min(bytes.len());
            let halves = [mask.part(bytes, 0..cut), mask.part(bytes, cut..bytes.len())].concat();
            prop_assert!(!halves.contains(&b'X') && !halves.contains(&b'Z'));
            prop_assert!(mask.json(text.parse().unwrap()).as_str().contains("<***>"));
        }
    }

    #[test]
    fn each_character_may_be_escaped_in_its_own_way(
        secret in "[nu25%+\"\\\\ é🙂]{1,24}",
        styles in prop::collection::vec(0..4u8, 24),
    ) {
        let mask = mask(&[&secret]);
        let written: String = secret.chars().zip(styles).map(|(c, style)| escape(c, style)).collect();
        prop_assert!(written.len() <= mask.longest_match());
        prop_assert_eq!(mask.text(&format!("<{written}>")), "<***>");
    }
}
