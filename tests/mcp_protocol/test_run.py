"""The `run` tool: its arguments, its bounds and its lifetime."""

import json
import signal

import pytest
from events import LINGER, until_exists
from harness import PATIENCE
from serve.support import LINGERS

from .support import HANDSHAKE, STATELESS


@pytest.mark.parametrize(
    "arguments",
    [
        {"code": "print([1])"},
        {"code": "echo [1]", "language": "sh"},
        {"code": "console.log('[1]')", "language": "node"},
        {"script": "first.sh", "args": ["1"], "timeout": 50.5},
        {"code": "print([1])", "script": "", "args": [], "language": None, "background": False},
        {"code": "print([1])", "timeout": 0},
    ],
    ids=["python", "sh", "node", "script", "blanks", "zero"],
)
def test_ways_to_give_the_work(dispatcher, connect, arguments):
    dispatcher.write("first.sh", 'echo "[$1]"')
    assert connect().run(**arguments)["result"] == [1]


def test_all_but_ok_is_an_error(connect):
    client = connect()
    for status, arguments in {
        "ok": {"code": "print('{\"healthy\": false}')"},
        "failed": {"code": "exit(1)"},
        "no_result": {"code": "pass"},
        "denied": {"code": "open('made', 'w')"},
        "timeout": {"code": f"import time; time.sleep({LINGER})", "timeout": 0.05},
        "not_started": {},
    }.items():
        assert client.run(**arguments)["status"] == status


def test_bad_arguments_are_explained_to_the_model(connect):
    client = connect()
    assert "background" in client.refusal("run", code="print([1])", background="yes")
    assert "language" in client.refusal("run", code="print([1])", language="cobol")
    assert "command" in client.refusal("run", command="ls")
    assert "timeout" in client.refusal("run", code="print([1])", timeout=-1)
    assert "delegate" not in client.refusal("run", tasks=[{"code": "print([1])"}])


def test_a_huge_id_does_not_come_back(connect):
    assert len(connect().refusal("run", code="print([1])", id="x" * 100_000)) < 16 << 10


@pytest.mark.parametrize("line", [b"", b"not json", b"\xff", b"[]", b'{"id": 99}'], ids=repr)
def test_a_bad_line_does_not_end_the_service(connect, line):
    client = connect()
    client.write(line)
    assert client.run(code="print([1])")["result"] == [1]


@pytest.mark.parametrize("background", [False, True])
def test_asking_for_more_is_not_started(connect, tmp_path_factory, background):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "script.py").write_text("print([1])")
    client = connect("--max-timeout=1m")
    for more in [
        {"allow_write": ["."]},
        {"allow_read": [str(outside)]},
        {"allow_net": ["127.0.0.1:9"]},
        {"allow_tool": ["http"]},
        {"read": "machine"},
        {"no_sandbox": True},
        {"secret": ["PATH"]},
        {"timeout": 61},
        {"max_result": "1MiB"},
        {"code": None, "script": str(outside / "script.py")},
    ]:
        arguments = {"code": "print([1])", "background": background, **more}
        text, _ = client.reply(client.begin(**arguments))
        # A path is judged only when the task is about to start.
        outcome = client.wait(job) if (job := json.loads(text).get("job")) else json.loads(text)
        assert outcome["status"] == "not_started", more


def test_only_the_workspace_is_readable(dispatcher, connect, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "file"
    outside.write_text("[1]")
    dispatcher.write("file", "[2]")
    client = connect()
    assert client.run(code="print(open('file').read())")["result"] == [2]
    assert client.run(code=f"print(open('{outside}').read())")["status"] == "denied"
    assert client.run(code="open('file')", cwd=str(outside.parent))["status"] == "denied"


def test_a_result_is_at_most_16_kib(connect):
    def of(size):
        return f"print('[\"' + 'x' * {size - 4} + '\"]')"

    client = connect()
    assert client.run(code=of(16384))["status"] == "ok"
    outcome = client.run(code=of(16385))
    assert outcome["status"] != "ok"
    assert len(str(outcome)) < 1000
    assert connect("--max-result=32KiB").run(code=of(16385))["status"] == "ok"


def test_a_silent_call_is_kept_alive(dispatcher, connect):
    client = connect()
    number = client.follow(code=f"{until_exists('released')}echo [1]", language="sh", timeout=60)
    assert client.progress() == {"progressToken": "token", "progress": 1}
    dispatcher.write("released", "")
    assert client.outcome(number)["result"] == [1]


def test_progress_counts_up(dispatcher, connect):
    client = connect()
    say = '. "$SUBAGENT_SH"; subagent progress'
    client.follow(
        code=f"{say} one; {until_exists('next')}subagent progress two; sleep {LINGER}",
        language="sh",
    )
    while (first := client.progress()).get("message") != "one":
        pass
    dispatcher.write("next", "")
    while (second := client.progress())["message"] == "one":
        pass
    assert second["progress"] > first["progress"]
    assert second["message"] == "two"


def test_no_progress_is_sent_unasked(connect):
    client = connect()
    client.run(code="import subagent, time; subagent.progress('x'); time.sleep(.1); print([1])")
    assert client.finish() == []


def test_cancelling_one_call_leaves_another(connect, watch):
    client = connect()
    first, doomed = client.follow(code=LINGERS), watch(client.message())
    client.follow(code=LINGERS)
    spared = watch(client.message())
    client.cancel(first)
    assert doomed.dies()
    assert client.run(code="print([1])")["result"] == [1]
    assert spared.alive()


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
def test_a_closed_stdin_kills_the_work(connect, watch, revision):
    client = connect(revision=revision)
    client.follow(code=LINGERS, timeout=LINGER)
    grandchild = watch(client.message())
    client.finish()
    assert not grandchild.alive()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_kills_the_work(connect, watch, number):
    client = connect()
    client.follow(code=LINGERS)
    grandchild = watch(client.message())
    client.process.send_signal(number)
    client.process.wait(PATIENCE)
    assert grandchild.dies()


def test_a_client_that_says_nothing(dispatcher):
    done = dispatcher.call("mcp")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
