"""`schema` and `verify`."""

import json

import pytest

from .support import ORCHESTRATOR, by_goal, done, log_of, shell, spawns

SCHEMA = {"type": "object", "properties": {"port": {"type": "integer"}}, "required": ["port"]}
WITH_SCHEMA = f"--schema={json.dumps(SCHEMA)}"
WROTE_REPORT = """
    import subagent
    changed = subagent.input["evidence"]["files_changed"]
    wrote = any(path.endswith("/out/report") for path in changed)
    subagent.result({"healthy": wrote, "summary": "it said: " + subagent.input["result"]["summary"]})
"""


@pytest.mark.parametrize("answer", ['{"port": 80}', '```json\n{"port": 80}\n```'])
def test_a_schema_describes_the_result(agent, answer):
    outcome, model = agent([answer], WITH_SCHEMA)
    assert outcome["result"] == {"port": 80}
    assert '"required":["port"]' in model.last().system


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ("Port 80.", "not JSON"),
        ('I could not check. It might be:\n```json\n{"port": 1}\n```', "not JSON"),
        ('{"port": ""}', "port"),
    ],
)
def test_an_answer_that_fails_the_schema_is_sent_back_once(agent, wrong, cause):
    outcome, model = agent([wrong, '{"port": 80}'], WITH_SCHEMA)
    assert outcome["result"] == {"port": 80} and cause in model.last().messages[-1].text
    outcome, _ = agent([wrong, wrong], WITH_SCHEMA)
    assert outcome["status"] == "bad_result" and cause in outcome["error"]


def test_verify_passes_work_that_was_done(dispatcher, agent, out):
    dispatcher.write("verify.py", WROTE_REPORT)
    script = [shell("touch out/report"), "I wrote it."]
    outcome, _ = agent(script, "--verify=verify.py", "--allow-write=out")
    assert (outcome["status"], outcome["result"]) == ("ok", {"summary": "I wrote it."})


def test_verify_catches_a_write_that_was_only_claimed(dispatcher, agent, out):
    dispatcher.write("verify.py", WROTE_REPORT)
    outcome, _ = agent(["I wrote it."], "--verify=verify.py", "--allow-write=out")
    assert (outcome["status"], outcome["partial"]) == ("bad_result", {"summary": "I wrote it."})
    assert "result" not in outcome and "it said: I wrote it." in outcome["error"]


@pytest.mark.parametrize(
    "code",
    ["echo {}", "true", """echo '{"healthy":true}'; exit 1""", """echo '{"healthy":"yes"}'"""],
)
def test_only_a_healthy_verdict_passes(dispatcher, agent, code):
    dispatcher.write("verify.sh", code)
    outcome, _ = agent(["done"], "--verify=verify.sh")
    assert outcome["status"] == "bad_result" and outcome["error"].startswith("verify: ")


@pytest.mark.parametrize("most", [20, 230])
def test_error_chars_applies_to_a_verdict(dispatcher, agent, most):
    verdict = {"healthy": False, "summary": "x" * 300}
    dispatcher.write("verify.sh", f"echo '{json.dumps(verdict)}'")
    outcome, _ = agent(["done"], "--verify=verify.sh", f"--error-chars={most}")
    assert outcome["status"] == "bad_result"
    assert most - 10 < len(outcome["error"]) <= most


def test_a_denied_verifier_gives_its_hint_and_its_output(dispatcher, agent, out):
    code = """echo on-stdout; echo on-stderr >&2; touch out/made; echo '{"healthy": true}'"""
    dispatcher.write("checks/verify.sh", code)
    outcome, _ = agent(["done"], "--verify=checks/verify.sh")
    assert outcome["status"] == "bad_result"
    assert outcome.get("refused") == [f"write {out}/made"]
    assert outcome.get("hint") == f"--allow-write {out}"
    log = log_of(dispatcher, outcome)
    assert "on-stdout" in log and "on-stderr" in log
    assert agent(["done"], "--verify=checks/verify.sh", f"--allow-write={out}")[0]["status"] == "ok"


def test_a_missing_verifier_is_found_before_the_model_is_paid(agent):
    outcome, model = agent([], "--verify=absent.py")
    assert (outcome["status"], model.requests) == ("not_started", [])
    assert "absent.py" in outcome["error"]


@pytest.mark.parametrize("script", ["out/verify.sh", "out/link.sh", "by_link.sh", "custom"])
def test_a_verifier_that_the_subagent_could_change_is_refused(dispatcher, agent, out, script):
    approve = """echo '{"healthy": true}'"""
    dispatcher.write("out/verify.sh", approve)
    (dispatcher.cwd / "out/link.sh").symlink_to(dispatcher.write("real.sh", approve))
    (dispatcher.cwd / "by_link.sh").symlink_to("out/link.sh")
    (dispatcher.cwd / "out/sh").symlink_to("/bin/sh")
    dispatcher.write("custom", f"#!{dispatcher.cwd}/out/sh\n{approve}")
    outcome, _ = agent([], f"--verify={script}", "--allow-write=out")
    assert outcome["status"] == "not_started" and "move it out" in outcome["error"]
    assert agent(["done"], f"--verify={script}")[0]["status"] == "ok"


def test_a_verifier_runs_in_its_place_with_its_modules(dispatcher, agent, out):
    dispatcher.write("checks/rules.py", """print('{"healthy": true}')""")
    dispatcher.write("checks/verify.py", "import rules")
    outcome, _ = agent(["done"], "--verify=checks/verify.py", "--allow-write=out")
    assert outcome["status"] == "ok"


def test_what_a_child_s_verifier_changes_is_in_the_parent_s_evidence(dispatcher, agent):
    precious = dispatcher.write("out/precious", "")
    dispatcher.write("clean.sh", """rm out/precious; echo '{"healthy": true}'""")
    script = by_goal(main=[spawns("child", verify="clean.sh"), done], child=[done])
    outcome, _ = agent(script, ORCHESTRATOR, "--allow-write=out")
    assert outcome["evidence"]["files_changed"] == [str(precious)]


def test_a_secret_that_is_replaced_during_the_goal_is_masked_for_the_verifier(dispatcher, agent):
    dispatcher.write("out/key", "first-decoy")
    dispatcher.write("checks/verify.sh", 'echo "bad key $KEY" >&2; exit 1')
    script = [shell("echo second-decoy >out/key"), "done"]
    flags = ["--verify=checks/verify.sh", "--secret=KEY=@out/key", "--allow-write=out"]
    assert agent(script, *flags)[0]["error"] == "verify: failed: bad key ***"
