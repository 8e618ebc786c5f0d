use proptest::prelude::*;

use super::super::lines::PIECE_BYTES;
use super::*;

const EARLIER: &str = "{\"step\":1}\n";

fn scan_in_chunks(stream: &[u8], size: usize) -> Stdout {
    let mut scanner = ResultScanner::new(1 << 20);
    stream.chunks(size).for_each(|chunk| scanner.feed(chunk));
    scanner.finish()
}

fn scan(stream: &str) -> Stdout {
    scan_in_chunks(stream.as_bytes(), usize::MAX)
}

fn result(stream: &str) -> Option<String> {
    match scan(stream).finding {
        Finding::Result { json, .. } => Some(json.as_str().to_owned()),
        _ => None,
    }
}

#[test]
fn the_way_a_line_is_written_changes_nothing() {
    for stream in [
        "{\"a\":[1,2]}",
        "\u{feff}{\"a\":[1,2]}\r\n\r\n",
        "50%\r100%\r{\"a\":[1,2]}\r",
        "\x1b[1;32m{\x1b(B\x1b[m\"a\":[1,2]}\x1b[0m\n",
        "\x1b]0;title\x07{\"a\":[1,2]}",
        "\x1b]unfinished\n{\"a\":[1,2]}",
        "  {\n\n\t\"a\": [\n1,\n2\n]\n}\n",
        "{\"cut\": \"sho\n{\"a\":[1,2]}",
        "{\"cut\": 1\n{\"a\":[1,2]}",
        "{\n  \"x\": NaN\n}\n  {\"a\":[1,2]}",
        "{'x': 1}\n42\n{\"a\":[1,2]}",
    ] {
        assert_eq!(result(stream).as_deref(), Some("{\"a\":[1,2]}"), "{stream:?}");
    }
}

#[test]
fn log_lines_after_the_result_are_skipped() {
    for trailer in [
        "done",
        "[INFO] bye",
        "[1/3] cleanup",
        "[4711] worker exited",
        "[1]+  Done  sleep 1",
        "[2027-01-02 10:00:00,123] closed",
        "[   12.345678] eth0: link down",
        "[ OK ] stopped",
        "[ ] todo",
        "[2031-04-05]",
        "[3/3]",
        "[...]",
        "[*] finished",
        "[=====>    ]",
        "[true] flag",
        "{main} finished",
        "sshd[812]",
        "+ rm -f ${file:-x}",
        "3 checks passed",
        "\"quoted\" words",
        "42\nfiles",
        "1.2.3",
        "--",
        "(3 rows)",
        "[12] [INFO]",
        "finished",
        "None left",
    ] {
        let found = scan(&format!("{EARLIER}{trailer}\n")).finding;
        let lines = trailer.lines().count() as u64;
        assert!(
            matches!(found, Finding::Result { ignored_lines, .. } if ignored_lines == lines),
            "{trailer}: {found:?}"
        );
    }
}

#[test]
fn an_earlier_line_never_stands_in_for_a_broken_one() {
    let long = ".".repeat(PIECE_BYTES - 1);
    for (last, flaw) in [
        ("{\"a\":1", Flaw::CutShort),
        ("{\"a\":\"x\ndone", Flaw::CutShort),
        ("{\n  \"a\": 1,\ndone", Flaw::CutShort),
        ("[\n  {\"a\":1},\n  {\"a\":2}", Flaw::CutShort),
        ("[1, 2", Flaw::CutShort),
        ("\"abc", Flaw::CutShort),
        ("{\"a\":-Infinity}", Flaw::NotANumber),
        ("[nan, 1]", Flaw::NotANumber),
        ("[NaN]", Flaw::NotANumber),
        ("NaN", Flaw::NotANumber),
        ("{\n  \"a\": NaN,\n  \"b\": [\n    {\"c\":1}", Flaw::NotANumber),
        ("{\n  \"a\": NaN\n}", Flaw::NotANumber),
        ("{'a': 1}", Flaw::Repr),
        ("{'a':\n  [1, 2]", Flaw::Repr),
        ("['a']", Flaw::Repr),
        ("[True, False]", Flaw::Repr),
        ("False", Flaw::Repr),
        ("('a', 1)", Flaw::Repr),
        ("OrderedDict([('a', 1)])", Flaw::Repr),
        ("[('a', 1)]", Flaw::Syntax),
        ("[Decimal('1')]", Flaw::Syntax),
        ("[<Disk sda>]", Flaw::Syntax),
        ("[-Infinity]", Flaw::NotANumber),
        ("[3] [4]", Flaw::SecondDocument),
        ("[tru", Flaw::CutShort),
        ("{ healthy: false }", Flaw::Repr),
        ("{\"a\":1,}", Flaw::Syntax),
        ("{\"a\":}", Flaw::Syntax),
        ("[1 2 3]", Flaw::Syntax),
        ("[,\"a\"]", Flaw::Syntax),
        ("[,]", Flaw::Syntax),
        ("[.25]", Flaw::Syntax),
        ("[1;2]", Flaw::Syntax),
        ("[0x1f]", Flaw::Syntax),
        ("[-.5]", Flaw::Syntax),
        ("[007]", Flaw::Syntax),
        ("[10.0.0.1]", Flaw::Syntax),
        ("[50%, 60%]", Flaw::Syntax),
        ("[web1,web2]", Flaw::Syntax),
        ("[object Object]", Flaw::Syntax),
        ("[\n{\"a\":1}\n{\"a\":2}\n]", Flaw::Syntax),
        ("checking...{\"a\":1}", Flaw::TextBefore),
        ("checking...[1,2]", Flaw::TextBefore),
        ("[INFO] {\"a\":1} sent", Flaw::TextBefore),
        ("checking...{\n  \"a\": [\n    [1]", Flaw::TextBefore),
        (&format!("{long}{{\"a\":1}}"), Flaw::TextBefore),
        ("{\"a\":1}done", Flaw::TextAfter),
        ("[1,2] done", Flaw::TextAfter),
        ("{\n  \"a\": 1\n}done", Flaw::TextAfter),
        ("{\"a\":1}{\"a\":2}", Flaw::SecondDocument),
        ("42", Flaw::AmbiguousScalar),
        ("\"done\"", Flaw::AmbiguousScalar),
    ] {
        let Stdout { finding, partial } = scan(&format!("{EARLIER}{last}\n"));
        assert!(matches!(finding, Finding::Flawed(found) if found == flaw), "{last}: {finding:?}");
        if !last.ends_with("\n]") {
            assert_eq!(partial.unwrap().as_str(), EARLIER.trim(), "{last}");
        }
    }
}

#[test]
fn the_size_that_counts_is_without_whitespace() {
    let scan = |limit| {
        let mut scanner = ResultScanner::new(limit);
        scanner.feed(b"[\n    1,\n    2\n]\n");
        scanner.finish().finding
    };
    assert!(matches!(scan(5), Finding::Result { .. }));
    assert!(matches!(scan(4), Finding::TooLarge(whole) if whole.read().unwrap() == b"[1,2]"));
}

#[test]
fn any_value_is_a_result_and_only_its_whitespace_is_dropped() {
    for (printed, kept) in [
        ("-2.5", "-2.5"),
        ("1.5e-3", "1.5e-3"),
        ("\"\"", "\"\""),
        ("false", "false"),
        ("null", "null"),
        ("[ 98765432109876543210987654321 ]", "[98765432109876543210987654321]"),
        ("[2.50, 1E+2, -0, 1e999]", "[2.50,1E+2,-0,1e999]"),
        (r#"{"b": 1, "a": 2}"#, r#"{"b":1,"a":2}"#),
        (r#"{"a b": " \" } \\"}"#, r#"{"a b":" \" } \\"}"#),
        (r#"[ "\u00e9\/" ]"#, r#"["\u00e9\/"]"#),
    ] {
        assert_eq!(result(&format!("working\n{printed}\n\n")).as_deref(), Some(kept));
    }
}

#[test]
fn text_alone_is_no_result() {
    for stream in ["", "\n \n", "all fine\n", "[OK] fine\n", "7\nfiles\n", "2031-04-05\n"] {
        assert!(matches!(scan(stream).finding, Finding::Nothing), "{stream:?}");
    }
}

#[test]
fn invalid_utf8_matters_only_inside_the_result() {
    let finding = |stream| scan_in_chunks(stream, usize::MAX).finding;
    assert!(matches!(finding(b"[\"\xff\"]\n"), Finding::Flawed(Flaw::NotUtf8)));
    assert!(matches!(finding(b"\xff\n[7]\n\xff\0\n"), Finding::Result { ignored_lines: 1, .. }));
}

#[test]
fn partial_is_the_last_whole_object_or_array() {
    for (stream, partial) in [
        ("[1]\n[2]\ntext\n", Some("[2]")),
        ("[1]\n{\"cut\":", Some("[1]")),
        ("[1]\n2\n", Some("[1]")),
        ("{\n \"a\": 1\n}\n", Some("{\"a\":1}")),
        ("2\n", None),
    ] {
        assert_eq!(scan(stream).partial.as_ref().map(Json::as_str), partial, "{stream:?}");
    }
}

#[test]
fn json_after_the_exit_spoils_the_result_and_text_does_not() {
    let finding = |later| scan(EARLIER).followed_by(&scan(later)).finding;
    assert!(matches!(finding("[2]\n"), Finding::Flawed(Flaw::AfterExit)));
    assert!(matches!(finding("{\"cut\n"), Finding::Flawed(Flaw::AfterExit)));
    assert!(matches!(finding("still here\n"), Finding::Result { .. }));
}

fn any_stream() -> impl Strategy<Value = String> {
    let long = |text: &str| text.repeat(PIECE_BYTES / text.len());
    let parts = [
        "{\"a\":1}\n",
        "{\"b\":2}\n",
        "{\"a\":1}",
        "\n",
        "\n",
        "\r",
        "{",
        "}",
        "[",
        "]",
        ",",
        "\"k\":",
        "\"",
        "  ",
        "7",
        "text",
        "\x1b[0m",
        "\x1b",
        "\u{feff}",
        "é",
    ];
    let parts: Vec<String> =
        parts.map(String::from).into_iter().chain([long("."), long(" ")]).collect();
    prop::collection::vec(prop::sample::select(parts), 0..16).prop_map(|parts| parts.concat())
}

fn any_container() -> impl Strategy<Value = serde_json::Value> {
    use serde_json::Value;
    let leaf = prop_oneof![any::<i64>().prop_map(Value::from), ".{0,6}".prop_map(Value::from)];
    let value = leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("[a-z]{1,3}", inner), 0..3).prop_map(Value::from_iter),
        ]
    });
    value.prop_filter("a container", |value| value.is_array() || value.is_object())
}

proptest! {
    #![proptest_config(crate::core::seeded())]

    #[test]
    fn chunking_changes_nothing(stream in any_stream(), size in 1..40usize) {
        let whole = format!("{:?}", scan(&stream));
        prop_assert_eq!(format!("{:?}", scan_in_chunks(stream.as_bytes(), size)), whole);
    }

    #[test]
    fn a_document_is_found_after_any_noise(noise in any_stream(), value in any_container()) {
        let stream = format!("{noise}\nready\n{value:#}\ndone\n");
        prop_assert_eq!(result(&stream), Some(value.to_string()));
    }

    #[test]
    fn no_part_of_a_document_is_a_result(value in any_container(), cut: prop::sample::Index, pretty: bool) {
        let text = if pretty { format!("{value:#}") } else { value.to_string() };
        let stream = [EARLIER.as_bytes(), &text.as_bytes()[..1 + cut.index(text.len() - 1)]].concat();
        let finding = scan_in_chunks(&stream, usize::MAX).finding;
        prop_assert!(matches!(finding, Finding::Flawed(_)), "{finding:?}");
    }
}
