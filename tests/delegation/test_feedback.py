"""What a model and its owner are told when something goes wrong."""

import pytest
from models import Fail, call

from .support import every_provider, shell


def test_the_model_sees_the_output_of_code_that_is_not_ok(agent):
    codes = [
        "echo out; echo err >&2; exit 1",
        "seq -f n%g 9999",
        "touch refused",
        "echo noise; echo {}",
    ]
    outcome, model = agent([*(call("run", language="sh", code=code) for code in codes), "done"])
    failed, plain, denied, fine = model.replies()
    assert (failed["stdout"].strip(), failed["stderr"].strip()) == ("out", "err")
    assert plain["stdout"].split()[0] == "n1" and plain["stdout"].split()[-1] == "n9999"
    assert "left out" in plain["stdout"] and "json.dumps" in plain["hint"]
    assert denied["status"] == "denied" and "stdout" not in fine
    assert outcome["evidence"]["calls"] == {"run": 4}
    assert outcome["evidence"]["failed_calls"] == {"run": 2}


def test_a_secret_is_masked_in_that_output(dispatcher, agent):
    dispatcher.write("note", "decoy-secret-value")
    _, model = agent([shell("cat note; exit 1"), "done"], "--secret=S=decoy-secret-value")
    assert model.replies()[0]["stdout"].strip() == "***"


def test_a_dry_run_shows_the_model(dispatcher):
    flags = ["--model=openai/small", "--base-url=http://127.0.0.1:9", "--max-turns=4"]
    [plan] = dispatcher.lines("agent", "--dry-run", *flags, "main")
    shown = {"model": "openai/small", "base_url": "http://127.0.0.1:9", "max_turns": 4}
    assert shown.items() <= plan["model"].items()
    assert "model" not in dispatcher.run("--dry-run", "--sh", "true")


@every_provider
def test_a_404_names_the_path(agent):
    assert "404 Not Found under /v1" in agent([Fail(404)])[0]["error"]


def test_unfinished_thinking_is_not_an_answer(agent):
    outcome, _ = agent(["<think>so the port"])
    assert outcome["status"] == "failed" and "thinking" in outcome["error"]


def test_a_silent_verify_script_is_told_what_to_print(dispatcher, agent):
    dispatcher.write("silent.sh", "exit 0")
    outcome, _ = agent(["done", "done"], "--verify=silent.sh")
    assert outcome["status"] == "bad_result" and '{"healthy": true}' in outcome["error"]


@pytest.mark.parametrize("flag, seconds", [("--timeout=1s", 1800), ("--max-timeout=1m", 60)])
def test_only_max_timeout_bounds_a_served_goal(dispatcher, start_model, flag, seconds):
    model = start_model([call("run", code="print(1)", timeout=seconds + 1), "done"])
    server = dispatcher.start("serve", *model.flags, flag)
    server.stdin.write('{"jsonrpc":"2.0","id":1,"method":"run","params":{"goal":"main"}}\n')
    server.stdin.flush()
    next(line for line in server.stdout if '"status"' in line)
    server.communicate()
    assert f"which is {seconds // 60}m; a bare number is seconds" in model.replies()[0]["error"]
