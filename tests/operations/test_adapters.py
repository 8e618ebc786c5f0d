import pytest
from harness import parse


def adapt(dispatcher, adapter, code):
    done = dispatcher.call("run", "--adapter", adapter, "--sh", code)
    [outcome] = parse(done.stdout)
    return done.returncode, outcome


@pytest.mark.parametrize(
    "code, severity", [(0, None), (1, "warning"), (2, "critical"), (3, "unknown")]
)
def test_a_plugins_exit_code_decides_and_its_text_does_not(dispatcher, code, severity):
    exit_code, outcome = adapt(dispatcher, "nagios", f"echo 'OK or CRITICAL | n=1'; exit {code}")
    assert (exit_code, outcome["status"]) == (code, "ok")
    result = outcome["result"]
    assert (result["healthy"], result.get("severity")) == (code == 0, severity)
    assert result["summary"] == "OK or CRITICAL"


@pytest.mark.parametrize(
    "text, metrics, units",
    [
        ("OK", {}, None),
        ("OK|a=1 b=-2.5s;1;2;0;9", {"a": 1, "b": -2.5}, {"b": "s"}),
        ("OK | 'free space'=7%;; gone=U", {"free space": 7}, {"free space": "%"}),
        ("OK | a=1\nmore\nmore | b=2\nc=3", {"a": 1, "b": 2, "c": 3}, None),
    ],
)
def test_perfdata_becomes_metrics(dispatcher, text, metrics, units):
    _, outcome = adapt(dispatcher, "nagios", f'echo "{text}"')
    assert (outcome["result"]["metrics"], outcome["result"].get("units")) == (metrics, units)


@pytest.mark.parametrize(
    "code, healthy, summary",
    [
        ("echo first; echo last", True, "last"),
        ("echo working; echo 'error: no disk' >&2; echo bye >&2; exit 1", False, "error: no disk"),
        ("echo refused; exit 7", False, "refused"),
        ("exit 3", False, "exited with code 3"),
    ],
)
def test_exit_makes_any_command_a_check(dispatcher, code, healthy, summary):
    exit_code, outcome = adapt(dispatcher, "exit", code)
    assert (exit_code, outcome["status"]) == (0 if healthy else 2, "ok")
    assert (outcome["result"]["healthy"], outcome["result"]["summary"]) == (healthy, summary)


@pytest.mark.parametrize("text", ["", "é\n\n  b", '{"healthy": false}'])
def test_text_is_all_of_stdout(dispatcher, text):
    exit_code, outcome = adapt(dispatcher, "text", f"printf '{text}'; echo noise >&2")
    assert (exit_code, outcome["result"]) == (0, {"text": text})


@pytest.mark.parametrize(
    "adapter, ending",
    [("nagios", "exit 4"), ("nagios", "kill -9 $$"), ("exit", "kill -9 $$"), ("text", "exit 1")],
)
def test_an_ending_that_is_no_verdict_is_a_failure(dispatcher, adapter, ending):
    exit_code, outcome = adapt(dispatcher, adapter, f"echo OK; {ending}")
    assert (exit_code, outcome["status"]) == (2, "failed")
