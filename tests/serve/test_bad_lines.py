"""Whatever a line holds, the server goes on."""

import pytest

from .support import echo

BAD_LINES = {
    "text": (b"hello", None, -32700),
    "cut short": (b'{"jsonrpc":"2.0","id":"x","method":', None, -32700),
    "two documents": (b"{} {}", None, -32700),
    "not UTF-8": (b'"\xff"', None, -32700),
    "a number": (b"42", None, -32600),
    "an array": (b'[{"jsonrpc":"2.0","id":"x","method":"run"}]', None, -32600),
    "no method": (b'{"jsonrpc":"2.0","id":"x"}', "x", -32600),
    "a numeric method": (b'{"jsonrpc":"2.0","id":"x","method":7}', "x", -32600),
    "an unknown method": (b'{"jsonrpc":"2.0","id":"x","method":"walk"}', "x", -32601),
    "params by position": (b'{"jsonrpc":"2.0","id":"x","method":"run","params":[1]}', "x", -32602),
}


@pytest.mark.parametrize("line, request_id, code", BAD_LINES.values(), ids=BAD_LINES)
def test_a_bad_line_gets_an_error(serve, line, request_id, code):
    server = serve()
    server.write(line)
    response = server.take()
    assert (response["id"], response["error"]["code"]) == (request_id, code)
    assert server.run(**echo(1))["result"] == 1
    assert server.finish() == []


def test_a_line_that_is_too_long_gets_one_error(serve):
    server = serve()
    server.send(id="x", method="run", params=echo(1, input="x" * (64 << 20)))
    assert "64 MiB" in server.take(id=None)["error"]["message"]
    assert server.run(**echo(1))["result"] == 1
    assert server.finish() == []


@pytest.mark.parametrize(
    "method, params, named",
    [
        ("run", {"code": "1", "background": "yes"}, "bool"),
        ("batch", {}, "tasks"),
        ("batch", {"tasks": []}, "no tasks"),
        ("cancel", {"task": "a"}, "`id`"),
        ("register_tools", {"tools": [{}]}, "name"),
        ("wait", {}, "job"),
    ],
)
def test_bad_params_are_named(serve, method, params, named):
    error = serve().error(method, **params)
    assert error["code"] == -32602
    assert named in error["message"]


@pytest.mark.parametrize(
    "task", [{}, {"script": "missing.py"}, {"code": "1", "timeout": "soon"}, {"cod": "1"}]
)
def test_an_invalid_task_is_not_started(serve, task):
    assert serve().run(**task)["status"] == "not_started"


def test_blank_lines_notifications_and_stray_responses_get_no_answer(serve):
    server = serve()
    server.write(b" \r")
    server.send(method="walk")
    server.send(id="call-99", result=1)
    server.send(method="register_tools", params={"tools": [{"name": "quiet"}]})
    assert server.register() == ["quiet"]
    assert server.finish() == []


@pytest.mark.parametrize("request_id", [0, "é", 2**70, None])
def test_an_id_comes_back_as_it_was_sent(serve, request_id):
    server = serve()
    server.send(id=request_id, method="cancel", params={"id": "a"})
    assert server.take() == {"jsonrpc": "2.0", "id": request_id, "result": {"cancelled": False}}
