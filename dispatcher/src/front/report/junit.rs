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

/// The crate drops the control codes that XML forbids, but not these two.
fn legal(text: String) -> String {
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
        status.set_type(kind).set_message(legal(super::summary(outcome)));
        let mut case = TestCase::new(legal(super::name(outcome)), status);
        case.set_classname("dispatcher").set_time(Duration::from_millis(outcome.ms));
        case.set_system_out(legal(serde_json::to_string(outcome)?));
        self.cases.push(case);
        Ok(())
    }

    fn finish(&mut self, _: &Tally, out: &mut dyn Write) -> io::Result<()> {
        let (mut report, mut suite) = (Report::new("dispatcher"), TestSuite::new("dispatcher"));
        suite.add_test_cases(self.cases.drain(..));
        report.add_test_suite(suite).serialize(out).map_err(io::Error::other)
    }
}
