"""The model server itself: a lenient one would hide a client's faults."""

import contextlib
import json
from http.client import HTTPConnection

import pytest
from harness import PATIENCE, wait_for

from . import FORMATS, Drop, Fail, Hang, Server, call

PATHS = {
    "openai_chat": "/v1/chat/completions",
    "openai_responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:generateContent",
}
GOAL = {"role": "user", "content": "go"}

pytestmark = pytest.mark.parametrize("wire", FORMATS)


def body(wire, answered="a", length=3):
    """The first `length` of a goal, a call with the id `a`, and a result for `answered`."""
    function = {"name": "look", "arguments": "{}"}
    if wire == "openai_chat":
        calls = [{"id": "a", "type": "function", "function": function}]
        result = {"role": "tool", "tool_call_id": answered, "content": "seen"}
        messages = [GOAL, {"role": "assistant", "tool_calls": calls}, result]
        return {"model": "m", "messages": messages[:length]}
    if wire == "openai_responses":
        result = {"type": "function_call_output", "call_id": answered, "output": "seen"}
        items = [GOAL, {"type": "function_call", "call_id": "a", **function}, result]
        return {"model": "m", "input": items[:length]}
    if wire == "anthropic":
        use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": answered, "content": "seen"}
        turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        return {"model": "m", "max_tokens": 9, "messages": [GOAL, *turns][:length]}
    use = {"functionCall": {"name": "look", "id": "a"}, "thoughtSignature": "eA=="}
    result = {"functionResponse": {"name": "look", "id": answered, "response": {"output": "seen"}}}
    turns = [("user", {"text": "go"}), ("model", use), ("user", result)]
    return {"contents": [{"role": role, "parts": [part]} for role, part in turns[:length]]}


@contextlib.contextmanager
def served(script):
    with (
        Server(script) as model,
        contextlib.closing(HTTPConnection(model.address, timeout=PATIENCE)) as connection,
    ):
        yield model, connection


def send(connection, wire, body, key="decoy-model-key"):
    headers = {
        "anthropic": {"x-api-key": key, "anthropic-version": "2023-06-01"},
        "gemini": {"x-goog-api-key": key},
    }.get(wire, {"authorization": f"Bearer {key}"})
    headers["content-type"] = "application/json"
    connection.request("POST", PATHS[wire], json.dumps(body), headers)


def post(connection, *request):
    send(connection, *request)
    response = connection.getresponse()
    response.text = response.read().decode()
    return response


def test_a_script_runs_over_one_connection(wire):
    script = [
        Fail(429, headers={"Retry-After": 2}),
        call("look"),
        lambda seen: seen.results[0].text,
    ]
    with served(script) as (model, connection):
        assert post(connection, wire, body(wire, length=1)).headers["Retry-After"] == "2"
        assert '"look"' in post(connection, wire, body(wire, length=1)).text
        assert '"seen"' in post(connection, wire, body(wire)).text
    last = model.conversations[-1]
    assert (last.goal, last.turn, last.results[0].call.name) == ("go", 1, "look")
    assert len({request.connection for request in model.requests}) == 1


def test_a_bad_request_takes_no_step(wire):
    unknown = {**body(wire), "colour": "red"}
    with served([]) as (model, connection):
        assert post(connection, wire, body(wire), "wrong").status == 401
        for bad in [{}, [], unknown, body(wire, answered="b"), body(wire, length=2)]:
            assert post(connection, wire, bad).status == 400
    assert len(model.rejections) == 6


def test_a_script_that_runs_out_fails_the_test(wire):
    with pytest.raises(AssertionError, match="no step"), served([]) as (_, connection):
        post(connection, wire, body(wire))


def test_a_hang_ends_with_the_server(wire):
    with Server([Drop(), Hang()]) as model:
        connection = HTTPConnection(model.address, timeout=PATIENCE)
        with pytest.raises(ConnectionError):
            post(connection, wire, body(wire))
        send(connection, wire, body(wire))
        wait_for(lambda: len(model.requests) == 2)
    with pytest.raises(ConnectionError):
        connection.getresponse()
