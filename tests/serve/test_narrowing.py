"""A task can only narrow what the server's options grant."""

import pytest
from events import LINGER

from .support import calls, echo


@pytest.fixture
def outside(tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "decoy.json"
    path.write_text('"decoy"')
    return path


def reads(path):
    return f"print(open({str(path)!r}).read())"


@pytest.mark.parametrize(
    "field, value",
    [
        ("allow_net", True),
        ("allow_write", ["."]),
        ("allow_tool", ["read_file"]),
        ("read", "machine"),
        ("sandbox", False),
        ("watch", False),
        ("memory", "2G"),
        ("max_calls", 1001),
        ("timeout", "31m"),
        ("env", ["DECOY"]),
        ("secret", ["DECOY"]),
    ],
)
def test_asking_for_more_is_not_started(serve, field, value):
    outcome = serve(env={"DECOY": "made-up"}).run(**echo(1, **{field: value}))
    assert outcome["status"] == "not_started"
    assert f"`{field}`" in outcome["error"]


def test_a_grant_is_inherited_and_can_be_given_up(dispatcher, serve):
    server = serve("--allow-write", ".")
    code = "print(open({!r}, 'w').write('x'))"
    assert server.run(code=code.format("kept"))["status"] == "ok"
    assert server.run(code=code.format("dropped"), allow_write=[])["status"] == "denied"
    assert [path.name for path in dispatcher.cwd.iterdir()] == ["kept"]


def test_what_the_server_ignores_is_ignored_in_its_tasks(serve, outside):
    task = {"language": "sh", "code": f"cat {outside}; echo {{}}"}
    assert serve().run(**task)["status"] == "denied"
    assert serve("--ignore-denied", outside).run(**task)["status"] == "ok"


def test_a_limit_is_inherited_and_can_be_lowered(serve):
    server = serve("--max-result", 100)
    assert server.run(**echo("x" * 200))["limit"] == "max_result"
    assert server.run(**echo("x" * 50))["status"] == "ok"
    assert server.run(**echo("x" * 50, max_result=10))["limit"] == "max_result"


def test_variables_are_inherited_and_secrets_are_not(serve):
    server = serve("--env", "PLAIN=seen", "--secret", "DECOY", env={"DECOY": "made-up"})
    assert server.run(code='echo "\\"$PLAIN,$DECOY\\""', language="sh")["result"] == "seen,"


def test_a_timeout_may_exceed_the_default_up_to_max_timeout(serve):
    server = serve("--timeout", "1ms", "--max-timeout", "2m")
    assert server.run(code="sleep 0.1; echo 1", language="sh", timeout="2m")["status"] == "ok"
    assert server.run(**echo(1, timeout="121s"))["status"] == "not_started"


def test_an_omitted_timeout_is_clamped_to_max_timeout(serve):
    server = serve("--timeout", "10m", "--max-timeout", "100ms")
    assert server.run(code=f"sleep {LINGER}", language="sh")["status"] == "timeout"


def test_only_the_workspace_is_read_by_default(dispatcher, serve, outside):
    dispatcher.write("inside.json", '"inside"')
    server = serve("--allow-tool", "read_file")
    assert server.run(code=reads("inside.json"))["result"] == "inside"
    assert server.run(code=reads(outside))["status"] == "denied"
    assert server.run(code=calls("read_file", path=str(outside)))["partial"]["code"] == "denied"
    assert server.run(code=reads(outside), allow_read=[str(outside)])["status"] == "not_started"


def test_the_options_can_open_more(serve, outside):
    for options in [("--read", "machine"), ("--allow-read", outside)]:
        assert serve(*options).run(code=reads(outside))["result"] == "decoy"


@pytest.mark.parametrize("field", ["cwd", "args"])
def test_naming_a_path_does_not_open_it(serve, outside, field):
    named = {"cwd": str(outside.parent), "args": [str(outside)]}
    outcome = serve().run(code=reads(outside), **{field: named[field]})
    assert outcome["status"] in ("denied", "not_started")
