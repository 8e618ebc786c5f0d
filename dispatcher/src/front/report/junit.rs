//! JUnit XML: an unhealthy result is a failure, and a task without a result is an error.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{Tally, Writer};
use crate::core::outcome::{Health, Outcome, Status};

#[derive(Default)]
pub struct Junit {
    cases: Vec<TestCase>,
}

/// XML forbids these two characters. `quick_junit` drops forbidden control codes, but not these.
fn valid_xml(text: String) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

impl Writer for Junit {
    fn outcome(&mut self, outcome: &Outcome, _: SystemTime, _: &mut dyn Write) -> io::Result<()> {
        let (mut status, kind) = match (outcome.health(), outcome.status) {
            (Health::Healthy, _) => (TestCaseStatus::success(), String::new()),
            (health, Status::Ok) => {
                (TestCaseStatus::non_success(NonSuccessKind::Failure), health.to_string())
            }
            (_, status) => (TestCaseStatus::non_success(NonSuccessKind::Error), status.to_string()),
        };
        status.set_type(kind).set_message(valid_xml(super::summary(outcome)));
        let mut case = TestCase::new(valid_xml(super::name(outcome)), status);
        case.set_classname("dispatcher").set_time(Duration::from_millis(outcome.ms));
        case.set_system_out(valid_xml(serde_json::to_string(outcome)?));
        self.cases.push(case);
        Ok(())
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        let mut report = Report::new("dispatcher");
        let mut suite = TestSuite::new("dispatcher");
        suite.add_test_cases(self.cases.drain(..));
        report.add_test_suite(suite).serialize(out).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_outcome_becomes_the_right_element_with_its_text_escaped() {
        for (outcome, expected) in [
            (json!({"id": "a", "status": "ok", "result": 1}), r#"errors="0" failures="0""#),
            (json!({"id": "a", "status": "ok", "result": {"healthy": false}}), "<failure "),
            (json!({"id": "a", "status": "timeout"}), "<error "),
            (json!({"id": "<\"\u{ffff}", "status": "failed"}), "name=\"&lt;&quot;\u{fffd}\""),
        ] {
            let outcome = serde_json::from_str(&outcome.to_string()).unwrap();
            let mut writer = Junit::default();
            let mut out = Vec::new();
            writer.outcome(&outcome, SystemTime::UNIX_EPOCH, &mut out).unwrap();
            writer.finish(&Tally::default(), &mut out).unwrap();
            let xml = String::from_utf8(out).unwrap();
            assert!(xml.contains(expected) && !xml.contains('\u{ffff}'), "{xml}");
        }
    }
}
