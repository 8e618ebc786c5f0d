use serde_json::{Value, json};

use super::*;

const MAX_RESULT: u64 = 100;

fn read(adapter: Adapter, code: Option<i32>, stdout: &str, cause: Option<&str>) -> Reading {
    let mask = Mask::new(["decoy"].into_iter()).unwrap();
    let context = Context { exit: code.map(Exit::Code), cause, mask: &mask, summary_chars: 20 };
    let mut collector = Collector::new(adapter, MAX_RESULT);
    collector.feed(stdout.as_bytes());
    collector.finish(None, &context)
}

fn result(adapter: Adapter, code: i32, stdout: &str, cause: Option<&str>) -> Value {
    match read(adapter, Some(code), stdout, cause).stdout.finding {
        Finding::Result { json, .. } => serde_json::from_str(json.as_str()).unwrap(),
        other => panic!("no result: {other:?}"),
    }
}

#[test]
fn each_adapter_accepts_its_own_exit_codes() {
    for (adapter, accepted) in [
        (Adapter::Json, &[0][..]),
        (Adapter::Text, &[0]),
        (Adapter::Nagios, &[0, 1, 3]),
        (Adapter::Exit, &[0, 1, 3, 4, 255]),
    ] {
        for code in [0, 1, 3, 4, 255] {
            let reading = read(adapter, Some(code), "[1]", None);
            assert_eq!(reading.exit_is_verdict, accepted.contains(&code), "{adapter:?} {code}");
        }
        assert!(!read(adapter, None, "[1]", None).exit_is_verdict, "{adapter:?}");
    }
}

#[test]
fn exit_summarises_with_the_most_useful_line() {
    for (code, stdout, cause, summary) in [
        (0, "error: retried\ndone\n", Some("noise"), "done"),
        (0, "", Some("from stderr"), "from stderr"),
        (1, "error: stdout\n", Some("from stderr"), "from stderr"),
        (1, "error: stdout\nbye\n", None, "error: stdout"),
        (7, "", None, "exited with code 7"),
        (0, "the token is now decoy", None, "the token is now ***"),
    ] {
        let expected = json!({ "healthy": code == 0, "summary": summary, "exit_code": code });
        assert_eq!(result(Adapter::Exit, code, stdout, cause), expected);
    }
}

#[test]
fn nagios_takes_the_severity_from_the_exit_code() {
    for (code, severity) in
        [(0, None), (1, Some("warning")), (2, Some("critical")), (3, Some("unknown"))]
    {
        let result = result(Adapter::Nagios, code, "OK - whatever it says", None);
        assert_eq!(result["healthy"], code == 0);
        assert_eq!(result["severity"].as_str(), severity);
    }
}

#[test]
fn nagios_separates_the_summary_from_the_perfdata() {
    for (stdout, cause, summary, metrics) in [
        ("fine | a=1;2;3", None, "fine", json!({"a": 1})),
        ("fine|a=1\nx=9\nmore | b=2\nc=3", None, "fine", json!({"a": 1, "b": 2, "c": 3})),
        ("\u{feff}\nis decoy | decoy=1", None, "is ***", json!({"***": 1})),
        ("", Some("from stderr"), "from stderr", json!({})),
        ("|a=1", None, "no output", json!({"a": 1})),
        ("fine| =3;;;; ''=4 a= b=U c=1", None, "fine", json!({"c": 1})),
        ("fine|free space=3", None, "fine", json!({"free space": 3})),
        ("ps | grep java", None, "ps | grep java", json!({})),
        ("fine\nps | grep java\nretries=3", None, "fine", json!({})),
        ("fine\nlog | grep retries=3", None, "fine", json!({})),
        ("fine\none | a=1\ntwo | b=2\nend |\nc=3", None, "fine", json!({"a": 1, "b": 2, "c": 3})),
    ] {
        let result = result(Adapter::Nagios, 0, stdout, cause);
        assert_eq!(
            (&result["summary"], &result["metrics"]),
            (&json!(summary), &metrics),
            "{stdout}"
        );
    }
}

#[test]
fn nagios_keeps_the_later_lines_that_are_not_perfdata() {
    for (stdout, lines) in [
        ("fine | a=1\n\n", json!(null)),
        ("fine\n  one\n\ntwo | b=2\nc=3\n", json!(["  one", "", "two"])),
        ("fine\n| name | size |\nis decoy", json!(["| name | size |", "is ***"])),
        ("fine\nps | grep java\nretries=3", json!(["ps | grep java", "retries=3"])),
    ] {
        assert_eq!(result(Adapter::Nagios, 0, stdout, None)["long_output"], lines, "{stdout}");
    }
}

#[test]
fn text_is_all_of_stdout_up_to_the_limit() {
    let longest = "[1]\n".repeat(MAX_RESULT as usize / 4);
    assert_eq!(result(Adapter::Text, 0, &longest, None), json!({ "text": longest }));
    for adapter in [Adapter::Text, Adapter::Nagios] {
        let finding = read(adapter, Some(0), &format!("{longest}x"), None).stdout.finding;
        assert!(matches!(finding, Finding::TooLarge(_)), "{adapter:?}");
    }
}
