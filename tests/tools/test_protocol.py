"""Calls written by hand on stdout, and replies read from stdin."""

import json

import pytest
from events import column

from .support import ALL_TOOLS, MIB, RAW, result_of, script


def run(dispatcher, code, *flags, given=None):
    dispatcher.write("note", "hello\n")
    return dispatcher.run(ALL_TOOLS, *flags, *script("raw", code, given))


@pytest.mark.parametrize("id", [0, -1, 2**70, "a b", "é"])
def test_a_reply_carries_the_id_of_its_call(dispatcher, id):
    outcome = run(dispatcher, "send(given, 'read_file', path='note'); finish(receive())", given=id)
    assert result_of(outcome) == {"id": id, "result": {"content": "hello\n"}}


def test_a_later_call_overtakes_an_earlier_one(dispatcher, server):
    code = """
        send(1, "http", url=given[0])
        send(2, "read_file", path="note")
        first = receive()
        send(None, "http", url=given[1])
        finish([first, receive()])
    """
    urls = [server.url("gather", count=2), server.url("say")]
    assert column(result_of(run(dispatcher, code, server.grant, given=urls)), "id") == [2, 1]


@pytest.mark.parametrize(
    "code",
    [
        "for byte in line(1, 'tools') + '\\n': os.write(1, byte.encode())",
        "print(line(1, 'tools'), end='\\r\\n')",
        "print('working...\\x1e' + line(1, 'tools')); print('done')",
        "print(json.dumps({'method': 'tools', 'id': 1, 'rpc': KEY}))",
    ],
    ids=["bytewise", "crlf", "mid-line", "key-last"],
)
def test_spellings_of_a_call(dispatcher, code):
    reply = result_of(run(dispatcher, f"{code}\nfinish(receive())"))
    assert "read_file" in column(reply["result"], "name")


PROGRESS = "print(json.dumps({'rpc': KEY, 'method': 'progress', 'params': {'message': 'half'}}))"


@pytest.mark.parametrize("last", [PROGRESS, "send(1, 'tools')"], ids=["progress", "call"])
def test_calls_and_progress_are_never_the_result(dispatcher, last):
    assert run(dispatcher, last)["status"] == "no_result"
    outcome = run(dispatcher, f"finish([1])\n{last}")
    assert result_of(outcome) == [1]
    assert "ignored_lines" not in outcome


def test_progress_gets_no_reply_and_is_not_counted(dispatcher):
    code = f"for _ in range(50): {PROGRESS}\nsend(7, 'tools'); finish([receive()['id']])"
    outcome = run(dispatcher, code, "--max-calls=1", "--stats")
    assert (result_of(outcome), outcome["stats"]["calls"]) == ([7], 1)


@pytest.mark.parametrize("waits", [True, False], ids=["in-turn", "unanswered"])
@pytest.mark.parametrize("count, limit", [(5, None), (6, "max_calls")])
def test_max_calls(dispatcher, count, limit, waits):
    code = f"for n in range({count}): send(n, 'tools'); {waits} and receive()\nfinish([])"
    outcome = run(dispatcher, code, "--max-calls=5")
    assert (outcome["status"], outcome.get("limit")) == ("limit" if limit else "ok", limit)


@pytest.mark.parametrize("count, status", [(1000, "ok"), (1001, "limit")])
def test_max_calls_is_1000_by_default(dispatcher, count, status):
    code = f"for n in range({count}): send(n, 'read_file', path='note'); receive()\nfinish([])"
    assert run(dispatcher, code)["status"] == status


def test_each_attempt_has_its_own_key_and_count(dispatcher):
    code = "send(1, 'tools'); receive(); print(KEY, file=open('keys', 'a')); sys.exit(1)"
    flags = ["--max-calls=1", "--retries=1", "--retry-delay=1ms", "--allow-write=."]
    outcome = run(dispatcher, code, *flags)
    assert (outcome["status"], outcome["attempts"]) == ("failed", 2)
    assert len(set((dispatcher.cwd / "keys").read_text().split())) == 2


@pytest.mark.parametrize("size, fits", [(4 * MIB - 1000, True), (4 * MIB + 1, False)])
@pytest.mark.parametrize(
    "code",
    ["send(1, 'write_file', path='out', content='x' * given)", "send(1, 'read_file', path='big')"],
    ids=["call", "reply"],
)
def test_size_limits(dispatcher, code, size, fits):
    dispatcher.write("big", b"x" * size)
    code += "\nerror = receive().get('error'); send(2, 'tools'); finish([error, receive()['id']])"
    error, next_id = result_of(run(dispatcher, code, "--allow-write=.", given=size))
    assert next_id == 2
    if fits:
        assert error is None
    else:
        assert error["code"] == "too_large"
        assert "4 MiB" in error["message"]
        assert not (dispatcher.cwd / "out").exists()


def test_a_reply_is_measured_with_its_escapes(dispatcher):
    dispatcher.write("big", b"\x01" * MIB)
    reply = result_of(run(dispatcher, "send(1, 'read_file', path='big'); finish(receive())"))
    assert reply["error"]["code"] == "too_large"


@pytest.mark.parametrize(
    "text, id, code",
    [
        ('{"rpc":"KEY","id":1}', 1, "invalid_call"),
        ('{"rpc":"KEY"}', None, "invalid_call"),
        ('{"rpc":"KEY","id":1,"method":7}', 1, "invalid_call"),
        ('{"rpc":"KEY","id":"a","method":"tools"', "a", "invalid_call"),
        ('{"rpc":"KEY","id":1,"method":"tools"} and more', 1, "invalid_call"),
        ("{'rpc': 'KEY', 'id': 1, 'method': 'tools'}", 1, "invalid_call"),
        ('{"rpc":"KEY","id":1,"method":"\xff"}', 1, "invalid_call"),
        ('{"rpc":"KEY","id":1,"method":"search","params":{"pattern":NaN}}', 1, "invalid_call"),
        ('{"rpc":"KEY","id":1,"method":"read_file","params":["note"]}', 1, "invalid_params"),
        ('{"rpc":"KEY","id":1,"method":"read_file"}', 1, "invalid_params"),
        ('{"rpc":"KEY","id":1,"method":""}', 1, "unknown_tool"),
        ('{"rpc":"KEY","id":-1}', -1, "invalid_call"),
        ('{"rpc":"KEY","params":{"id":9},"id":1}', 1, "invalid_call"),
    ],
)
def test_a_malformed_call_gets_an_error_and_the_next_one_works(dispatcher, text, id, code):
    source = """
        os.write(1, given.replace("KEY", KEY).encode("latin-1") + b"\\n")
        refusal = receive()
        send(2, "read_file", path="note")
        finish([refusal, receive()])
    """
    refusal, reply = result_of(run(dispatcher, source, given=text))
    assert (refusal["id"], refusal["error"]["code"]) == (id, code)
    assert reply == {"id": 2, "result": {"content": "hello\n"}}


@pytest.mark.parametrize(
    "printed",
    [
        "json.dumps({**call, 'rpc': 'another key'})",
        "json.dumps({**call, 'rpc': KEY + 'x'})",
        "json.dumps({'seen': call})",
        "json.dumps([call])",
        "json.dumps({'text': json.dumps(call)})",
        "'saw ' + json.dumps(call)",
        "json.dumps(dict(os.environ))",
        "json.dumps(call), file=sys.stderr",
    ],
)
def test_echoed_data_is_not_a_call(dispatcher, printed):
    code = f"""
        call = json.loads(line(1, "write_file", path="out", content=""))
        print({printed})
        send(2, "read_file", path="note")
        finish([receive()["id"]])
    """
    outcome = run(dispatcher, code, "--allow-write=.", "--stats")
    assert (result_of(outcome), outcome["stats"]["calls"]) == ([2], 1)
    assert not (dispatcher.cwd / "out").exists()


def test_a_result_may_look_like_a_call(dispatcher):
    value = {"rpc": "2.0", "id": 1, "method": "tools"}
    assert result_of(run(dispatcher, "finish(given)", given=value)) == value


def test_without_tools_stdin_ends_after_the_input(dispatcher):
    code = RAW + "finish([given, sys.stdin.read(), 'SUBAGENT_TOOLS' in os.environ])"
    outcome = dispatcher.run("--python", code, "--input", json.dumps([1]))
    assert result_of(outcome) == [[1], "", False]
