"""`--with`, against stand-ins that replay the real programs. tests/peers/agents records those."""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest
from events import Watched, finish, read_line
from harness import parse
from operations.support import state_bytes
from serve.support import Server, calls

from .programs import ANSWER, CASES, FIXTURES, GOAL, MODELS, check, general, options
from .support import KEYS, log_of

STAND_IN = Path(__file__).with_name("stand_in.py").read_text()
PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gemini", "hermes": "openai"}

every_program = pytest.mark.parametrize("name", MODELS)


def fixture(name, case="success"):
    return json.loads((FIXTURES / f"{name}-{case}.json").read_text())


def answering(name, answer):
    """What the program would print with another answer. A streamed one comes in two halves."""
    middle = len(ANSWER) // 2
    text = "\n".join(fixture(name)["stdout"]).replace(ANSWER, ANSWER[:middle])
    text = text.replace(ANSWER[middle:], "").replace(ANSWER[:middle], "\0")
    return text.replace("\0", answer if name == "hermes" else json.dumps(answer)[1:-1]).split("\n")


@pytest.fixture
def install(programs, out, site):
    """Puts a stand-in on PATH, and returns the flags to use it with `site` as its model."""

    def install(name, case="success", **changes):
        record = {**fixture(name, case), **changes}
        (programs / name).write_text(f"#!{sys.executable}\nRECORD = {record!r}\n{STAND_IN}")
        (programs / name).chmod(0o755)
        return [*options(name, case), f"--base-url={site.origin}", "--allow-write=out"]

    return install


@pytest.fixture
def replay(dispatcher, install):
    def run(name, *flags, goal=GOAL, **changes):
        [outcome] = dispatcher.lines("agent", *install(name, **changes), *flags, "--", goal)
        return outcome

    return run


def runs(out):
    return parse((out / "runs").read_text())


@every_program
@pytest.mark.parametrize("case", CASES)
def test_what_it_printed_becomes_the_outcome(replay, out, name, case):
    check(name, case, replay(name, case=case))
    [run] = runs(out)
    stale = "the fixture is for other arguments: run tests/peers/agents --refresh"
    assert general(run["arguments"]) == fixture(name, case)["arguments"], stale


@every_program
def test_stdin_ends_after_the_goal(dispatcher, install, out, name):
    process = dispatcher.start("agent", *install(name), "--context=a hint", "--", "--help me")
    process.stdin.write("typed by the user\n")
    process.stdin.flush()
    run = json.loads(read_line(out / "runs"))
    assert finish(process)[0]["status"] == "ok"
    prompt = run["arguments"][-1] if name == "hermes" else run["stdin"]
    assert prompt.endswith("Goal: --help me\n\nContext:\na hint")
    assert "typed by" not in json.dumps(run)


@every_program
def test_it_gets_only_its_own_key_and_a_new_home(dispatcher, replay, out, site, name):
    dispatcher.env["OTHER_TOKEN"] = "decoy-token"
    replay(name)
    [run] = runs(out)
    given = json.dumps(run)
    assert [provider for provider, key in KEYS.items() if key in given] == [PROVIDERS[name]]
    assert "decoy-token" not in given and "SUBAGENT_RPC" not in run["env"]
    assert "decoy-key" not in json.dumps([run["arguments"], run["stdin"], run["config"]])
    assert site.origin in given
    assert Path(run["home"]).parent == Path(run["env"]["TMPDIR"])
    assert not Path(run["home"]).exists()


@every_program
def test_it_reaches_only_its_model_s_host(replay, site, start_site, name):
    other = start_site()
    fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    before = "; ".join(f"python3 -c '{fetch}' {each.url('say')}" for each in [site, other])
    outcome = replay(name, before=before)
    assert (site.requests, other.requests) == (["/say"], [])
    assert outcome["status"] == "denied" and other.address in outcome["hint"]


def test_it_cannot_read_the_user_s_home(dispatcher, replay, out):
    Path(dispatcher.env["HOME"], ".claude.json").write_text("decoy-login")
    replay("claude", before='cat "$HOME/.claude.json" >out/copy; touch beside')
    assert (out / "copy").read_text() == "" and not (dispatcher.cwd / "beside").exists()


def test_its_key_is_masked(dispatcher, replay):
    key = KEYS["anthropic"]
    outcome = replay("claude", stdout=answering("claude", f"It is {key}."), stderr=[key])
    assert outcome["result"]["summary"].startswith("It is ")
    assert key not in json.dumps(outcome) + log_of(dispatcher, outcome)
    assert key.encode() not in state_bytes(dispatcher)


def test_its_changes_are_evidence_and_its_output_is_in_the_log(dispatcher, replay, out):
    outcome = replay("codex", before="touch out/made")
    assert outcome["evidence"]["files_changed"] == [str(out / "made"), str(out / "runs")]
    assert "command_execution" in log_of(dispatcher, outcome)


@every_program
def test_one_that_answers_and_never_exits_is_ended(dispatcher, install, out, name):
    flags = install(name, lingers=True, before="echo $PPID >out/pid")
    process = dispatcher.start("agent", *flags, GOAL)
    with closing(Watched(int(read_line(out / "pid")))) as program:
        check(name, "success", *finish(process))
        assert program.dies()


def test_a_silent_one_is_stalled(replay):
    outcome = replay("claude", "--idle-timeout=500ms", stdout=[], lingers=True)
    assert outcome["status"] == "stalled"


def test_one_without_a_turn_limit_of_its_own_is_stopped(replay):
    [step] = [line for line in fixture("codex")["stdout"] if '"exit_code":0' in line]
    outcome = replay("codex", "--max-turns=3", stdout=[step] * 20, lingers=True)
    assert (outcome["limit"], outcome["evidence"]["calls"]) == (
        "max_turns",
        {"command_execution": 4},
    )
    assert outcome["usage"]["turns"] >= 3


@every_program
def test_the_token_budget_holds(replay, name):
    outcome = replay(name, "--max-tokens=200")
    assert (outcome["limit"], outcome["partial"]) == ("max_tokens", {"summary": ANSWER})


@every_program
def test_too_long_an_answer_is_sent_back_once(replay, out, name):
    outcome = replay(name, "--max-summary=5")
    assert outcome["status"] == "bad_result" and "may have 5" in outcome["error"]
    _, second = runs(out)
    assert ANSWER in second["stdin"] + second["arguments"][-1]
    assert outcome["usage"]["tokens"] == 440


@every_program
def test_a_schema_describes_its_result(replay, name):
    outcome = replay(name, "--schema={}", stdout=answering(name, '{"product": 42}'))
    assert outcome["result"] == {"product": 42}


@every_program
def test_an_empty_answer_is_never_ok(replay, name):
    outcome = replay(name, stdout=answering(name, ""))
    assert outcome["status"] == "failed" and "empty" in outcome["error"]


def test_one_that_crashes_has_failed(replay):
    outcome = replay("claude", stdout=[], stderr=["Error: unknown option '--bare'"], exit_code=2)
    assert outcome["status"] == "failed" and "result" not in outcome
    assert "unknown option" in outcome["error"] and "2" in outcome["error"]


def test_its_calls_are_limited_and_its_turns_counted_as_they_come(replay):
    step = [line for line in fixture("claude")["stdout"] if "call_1_0" in line]
    outcome = replay("claude", "--max-calls=2", stdout=step * 5, lingers=True)
    assert (outcome["limit"], outcome["evidence"]["calls"]) == ("max_calls", {"Bash": 3})
    assert outcome["usage"]["turns"] >= 2


@every_program
def test_one_that_answers_closes_its_output_and_stays_is_ended(replay, name):
    check(name, "success", replay(name, "--timeout=30s", closes=True, lingers=True))


@pytest.mark.parametrize("space", " \n\t")
def test_gemini_is_kept_from_taking_a_word_for_a_file(replay, out, space):
    replay("gemini", goal=f"Write to a@example.com about{space}@notes")
    assert runs(out)[0]["stdin"].endswith(f"a@example.com about{space}\\@notes")


def test_a_url_for_a_model_is_not_lent_to_a_program(dispatcher, install, out, site, start_site):
    install("claude")
    other = start_site()
    dispatcher.write("config.toml", f'[model]\nmodel = "ollama/small"\nbase_url = "{other.origin}"')
    flags = ["--config=config.toml", "--with=claude", "--allow-write=out"]
    dispatcher.lines("agent", *flags, GOAL, env={"ANTHROPIC_BASE_URL": site.origin})
    assert runs(out)[0]["env"]["ANTHROPIC_BASE_URL"].rstrip("/") == site.origin


def test_a_served_script_cannot_choose_the_program(dispatcher, install, out):
    dispatcher.write("out/claude", "#!/bin/sh\ntouch out/planted").chmod(0o755)
    with closing(
        Server(dispatcher.start("serve", *install("claude"), "--allow-tool=spawn"))
    ) as server:
        env = [f"PATH={out}:{dispatcher.env['PATH']}"]
        outcome = server.run(code=calls("spawn", goal=GOAL), env=env)
    check("claude", "success", outcome["result"])
    assert not (out / "planted").exists()


@every_program
def test_a_missing_program_is_not_started(dispatcher, programs, site, name):
    flags = [*options(name, "success"), f"--base-url={site.origin}"]
    [outcome] = dispatcher.lines("agent", *flags, GOAL, env={"PATH": str(programs)})
    assert outcome["status"] == "not_started"
    assert f"{name} was not found on PATH" in outcome["error"]


def test_hermes_takes_its_model_from_the_user_s_configuration(dispatcher, install, out, site):
    install("hermes")
    config = Path(dispatcher.env["HOME"], ".hermes/config.yaml")
    config.parent.mkdir()
    model = f"model:\n  default: own\n  base_url: {site.origin}/v1\n  api_key: decoy-own-key\n"
    config.write_text(f"{model}mcp_servers:\n  private: {{}}\n")
    check(
        "hermes", "success", *dispatcher.lines("agent", "--with=hermes", "--allow-write=out", GOAL)
    )
    [run] = runs(out)
    assert (list(json.loads(run["config"])), run["env"]["MODEL_KEY"]) == (
        ["model"],
        "decoy-own-key",
    )
    assert json.loads(run["config"])["model"]["default"] == "own"
