use serde_json::{Value, json};
use subagent_runner::sandbox::{Act, Refusal, Remedy};
use subagent_runner::watch::{Coverage, Findings};

use super::*;

const HEALTHY: &str = "{\"healthy\":true}\n";
const UNHEALTHY: &str = "{\"healthy\":false}\n";

/// What happened in an attempt. By default, a watched script printed a result and exited with 0.
struct Case {
    task: Value,
    stdout: &'static str,
    stderr: &'static str,
    exit: Exit,
    stop: Option<Stop>,
    refused: Vec<Refusal>,
    refused_calls: Vec<Refusal>,
    coverage: Coverage,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            task: json!({"code": ""}),
            stdout: HEALTHY,
            stderr: "",
            exit: Exit::Code(0),
            stop: None,
            refused: Vec::new(),
            refused_calls: Vec::new(),
            coverage: Coverage::Whole,
        }
    }
}

fn log_of(refusals: &[Refusal]) -> RefusalLog {
    let mut log = RefusalLog::default();
    for refusal in refusals {
        log.add(refusal.clone());
    }
    log
}

impl Case {
    fn outcome(self) -> Outcome {
        let task = ResolvedTask::of_json(self.task);
        let mask = Mask::default();
        let ending = Ending {
            exit: Some(self.exit),
            stop: self.stop,
            drain_cut: false,
            elapsed: Duration::ZERO,
            cpu_time: Duration::ZERO,
            peak_bytes: 0,
            findings: Findings {
                coverage: self.coverage,
                refusals: log_of(&self.refused),
                ..Findings::default()
            },
            killed: Vec::new(),
            reusable: true,
            was_warm: false,
        };
        let mut seen = Observation {
            end: End::Ended(Box::new(ending)),
            collected: Collector::new(task.adapter, task.limits.max_result),
            after_exit: None,
            stderr: StderrScanner::default(),
            stdout_excerpt: Excerpt::new(&mask),
            stderr_excerpt: Excerpt::new(&mask),
            calls: 0,
            may_await_stdin: false,
        };
        seen.collected.feed(self.stdout.as_bytes());
        seen.stdout_excerpt.feed(self.stdout.as_bytes());
        seen.stderr.feed(self.stderr.as_bytes());
        let circumstances = Circumstances {
            task: &task,
            mask: &mask,
            options: OutputOptions::default(),
            has_parent: false,
            refused_calls: &log_of(&self.refused_calls),
            ignored: &task.grants.ignore_denied,
            is_too_wide: &|_| false,
        };
        judge(seen, &circumstances).outcome
    }

    fn status(self) -> Status {
        self.outcome().status
    }
}

fn file() -> Vec<Refusal> {
    vec![Refusal::new(Act::Read, "/a/key", Remedy::Read("/a/key".into()))]
}

fn host() -> Vec<Refusal> {
    vec![Refusal::new(Act::Connect, "db:1", Remedy::Destination("db:1".into()))]
}

fn tool() -> Vec<Refusal> {
    vec![Refusal::new(Act::Use, "the tool http", Remedy::Flag("--allow-tool http".into()))]
}

#[test]
fn a_result_needs_exit_code_zero_and_json() {
    for (stdout, code, status) in [
        (HEALTHY, 0, Status::Ok),
        (UNHEALTHY, 0, Status::Ok),
        (HEALTHY, 1, Status::Failed),
        ("{\"cut\":\n", 1, Status::Failed),
        ("{\"cut\":\n", 0, Status::BadResult),
        ("{\"healthy\":1}\n", 0, Status::BadResult),
        ("done\n", 0, Status::NoResult),
    ] {
        let case = Case { stdout, exit: Exit::Code(code), ..Case::default() };
        assert_eq!(case.status(), status, "{stdout} and exit {code}");
    }
}

#[test]
fn a_failure_has_its_cause_its_exit_and_what_it_printed() {
    let failed =
        Case { exit: Exit::Code(3), stderr: "error: no disk\n", ..Case::default() }.outcome();
    assert_eq!((failed.error.as_deref(), failed.exit_code), (Some("error: no disk"), Some(3)));
    assert!(failed.result.is_none() && failed.partial.is_some());
    let crashed = Case { exit: Exit::Signal(11), ..Case::default() }.outcome();
    assert_eq!(crashed.signal.as_deref(), Some("SIGSEGV"));
}

#[test]
fn a_stop_wins_over_however_the_script_then_exits() {
    for (stop, status) in [
        (Stop::Timeout, Status::Timeout),
        (Stop::Stalled, Status::Stalled),
        (Stop::Cancelled, Status::Cancelled),
        (Stop::Limit(Limit::Memory), Status::Limit),
    ] {
        for exit in [Exit::Code(0), Exit::Code(1), Exit::Signal(9)] {
            let outcome = Case { stop: Some(stop), exit, ..Case::default() }.outcome();
            assert_eq!((outcome.status, outcome.exit_code, outcome.signal), (status, None, None));
        }
    }
}

#[test]
fn a_limit_on_output_holds_for_a_script_that_exited_by_itself() {
    for (field, size, limit) in [
        ("max_output", HEALTHY.len(), None),
        ("max_output", HEALTHY.len() - 1, Some(Limit::MaxOutput)),
        ("max_result", HEALTHY.len() - 1, None),
        ("max_result", HEALTHY.len() - 2, Some(Limit::MaxResult)),
    ] {
        let case = Case { task: json!({"code": "", field: size}), ..Case::default() };
        assert_eq!(case.outcome().limit, limit, "{field} = {size}");
    }
}

#[test]
fn a_result_must_meet_its_schema() {
    let status = |kind| {
        Case { task: json!({"code": "", "schema": {"type": kind}}), ..Case::default() }.status()
    };
    assert_eq!((status("object"), status("array")), (Status::Ok, Status::BadResult));
}

#[test]
fn a_refusal_makes_even_a_healthy_script_denied() {
    let outcome = Case { refused: file(), refused_calls: host(), ..Case::default() }.outcome();
    assert_eq!(outcome.status, Status::Denied);
    assert_eq!(outcome.refused, ["read /a/key", "connect db:1"]);
    assert_eq!(outcome.hint.as_deref(), Some("--allow-read /a/key --allow-net=db:1"));
}

#[test]
fn a_refusal_wins_over_running_out_of_time_and_not_over_a_limit() {
    let status = |stop| Case { refused: file(), stop: Some(stop), ..Case::default() }.status();
    assert_eq!([status(Stop::Timeout), status(Stop::Stalled)], [Status::Denied; 2]);
    assert_eq!(status(Stop::Limit(Limit::Memory)), Status::Limit);
    assert_eq!(status(Stop::Cancelled), Status::Cancelled);
}

#[test]
fn words_on_stderr_decide_no_status() {
    for stderr in ["cat: /a/key: Permission denied\n", "File too large\n"] {
        assert_eq!(Case { stderr, ..Case::default() }.status(), Status::Ok);
        assert_eq!(
            Case { stderr, exit: Exit::Code(1), ..Case::default() }.status(),
            Status::Failed
        );
    }
}

#[test]
fn an_ignored_refusal_leaves_no_trace() {
    let task = json!({"code": "", "ignore_denied": ["/a"]});
    let outcome = Case { task, refused: file(), ..Case::default() }.outcome();
    assert_eq!((outcome.status, outcome.refused.len(), outcome.hint), (Status::Ok, 0, None));
}

#[test]
fn an_ungranted_tool_denies_only_a_script_that_went_wrong() {
    let status = |stdout, code| {
        Case { stdout, exit: Exit::Code(code), refused_calls: tool(), ..Case::default() }.status()
    };
    assert_eq!(status(HEALTHY, 0), Status::Ok);
    assert_eq!([status(UNHEALTHY, 0), status(HEALTHY, 1)], [Status::Denied; 2]);
}

#[test]
fn a_goal_is_denied_only_for_what_its_model_was_not_told_or_could_not_do_without() {
    let goal = || Case { task: json!({"goal": "a", "model": "a/b"}), ..Case::default() };
    assert_eq!(Case { refused: file(), refused_calls: host(), ..goal() }.status(), Status::Ok);
    assert_eq!(Case { refused: host(), ..goal() }.status(), Status::Denied);
    assert_eq!(
        Case { refused_calls: file(), stdout: UNHEALTHY, ..goal() }.status(),
        Status::Denied
    );
}

#[test]
fn a_sandbox_that_was_not_watched_says_so() {
    let hint = |sandbox| {
        let task = json!({"code": "", "sandbox": sandbox});
        Case { task, coverage: Coverage::None, ..Case::default() }.outcome().hint
    };
    assert!(hint(true).is_some_and(|hint| hint.contains("not watched")));
    assert_eq!(hint(false), None);
}
