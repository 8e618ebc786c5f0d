"""No message that is hard to read leaves a call waiting, in the client or in the server."""

import json

import pytest
from events import column
from harness import parse
from tools.support import MIB, call, calls

from .support import CONFIG, TRANSPORTS, configure, saying, text_of, toy

REPLY = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"%s"}]}}'
GOOD = ("s.say", {"bytes": REPLY % "fine"})
RUN = b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"run","arguments":%s}}'


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_half_a_character_in_a_reply_is_replaced(dispatcher, scripted, transport):
    scripted(transport)
    texts = [r"a \ud83d", r"\ude00\ud83d\ude00", "a \xf0\x9f"]
    wanted = [("s.say", {"bytes": REPLY % text}) for text in texts]
    wanted += [saying(error={"code": 1, "message": "a \ud83d"}), ("tools", {"query": "s.say"})]
    *replies, error, listed = calls(dispatcher, wanted, CONFIG)
    assert list(map(text_of, replies)) == ["a \ufffd", "\ufffd😀", "a \ufffd"]
    assert error == {"code": "failed", "message": "s: a \ufffd"}
    assert column(listed, "description") == ["cut \ufffd"]


def test_half_a_character_from_a_script_is_replaced(dispatcher):
    configure(dispatcher, toy=toy())
    reply = call(dispatcher, "toy.echo", {"text": "a \ud83d"}, CONFIG)
    assert reply["structuredContent"] == {"text": "a \ufffd"}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_unreadable_reply_fails_its_call(dispatcher, scripted, transport):
    scripted(transport)
    replies = [
        '{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":{"x":NaN}}}',
        '{"result":{"structuredContent":{"x":1e999}},"jsonrpc":"2.0","id":ID}',
        '{"jsonrpc":"2.0","id":ID,"result":{"x":%s}}' % ("[" * 200 + "]" * 200),
        '{"jsonrpc":"2.0","id":ID,"error":"no"}',
        '{"jsonrpc":"2.0","id":ID}',
        '{"id":ID,"result":{"content":[]}}',
        '{"result":{"content":[{"type":"text","text":"cut',
        '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"it cannot be read"}}',
        REPLY % "two\nlines",
    ]
    wanted = [("s.say", {"bytes": reply}) for reply in replies]
    *errors, after = calls(dispatcher, [*wanted, GOOD], CONFIG)
    for error, reply in zip(errors, replies):
        assert error["code"] == "failed" and "cannot be read" in error["message"], reply
    assert text_of(after) == "fine"


@pytest.mark.parametrize(
    "before",
    [
        "working...",
        '{"level":"info","id":ID}\n',
        '{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"no"}}\n',
        '{"jsonrpc":"2.0","method":"notifications/message","params":NaN}\n',
        '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}',
        'got {"jsonrpc":"2.0","id":ID,"method":"tools/call"}\n',
    ],
)
def test_other_output_does_not_disturb_a_call(dispatcher, scripted, before):
    scripted("stdio")
    assert text_of(call(dispatcher, "s.say", {"bytes": before + REPLY % "fine"}, CONFIG)) == "fine"


def test_a_server_is_told_that_its_request_cannot_be_read(dispatcher, scripted):
    scripted("stdio")
    request = '{"jsonrpc":"2.0","id":"own","method":"ping","params":NaN}\n'
    calls(dispatcher, [("s.say", {"bytes": request + REPLY % "fine"}), GOOD, GOOD], CONFIG)
    sent = parse((dispatcher.cwd / "requests").read_text())
    assert [line["error"]["code"] for line in sent if line.get("id") == "own"] == [-32700]


@pytest.mark.parametrize("half", [rb"\ud83d", b"\xf0\x9f"])
def test_half_a_character_in_a_request_is_replaced(connect, half):
    client = connect()
    code = json.dumps("import subagent; subagent.result(subagent.input)").encode()
    client.write(RUN % (b'{"code":%s,"input":{"text":"a %s"}}' % (code, half)))
    assert client.outcome("x")["result"] == {"text": "a \ufffd"}


@pytest.mark.parametrize(
    "line, code",
    [
        (RUN % b'{"timeout":NaN}', -32700),
        (RUN % b'{"code":"cut', -32700),
        (RUN % (b"[" * 200 + b"]" * 200), -32600),
        (b'{"id":"x","method":"tools/list"}', -32600),
        (b'{"jsonrpc":"2.0","id":"x"}', -32600),
        (b'{"params":["%s"],"method":"ping","jsonrpc":"2.0","id":"x"}' % (b"a" * 17 * MIB), -31413),
    ],
    ids=["nan", "cut", "deep", "no version", "no method", "large"],
)
def test_an_unreadable_request_gets_an_error(connect, line, code):
    client = connect()
    client.write(line)
    error = client.take(id="x")["error"]
    assert error["code"] == code and "cannot be read" in error["message"]
    assert client.run(code="print([1])")["result"] == [1]


def test_each_request_of_a_batch_is_answered(connect):
    client = connect(revision="2025-03-26")
    client.write(
        json.dumps([{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in "ab"]).encode()
    )
    assert [client.result(id) for id in "ab"] == [{}, {}]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_big_integer_passes_through_the_server_and_the_client(
    dispatcher, connect, scripted, transport
):
    scripted(transport)
    numbers = {"n": 2**64 + 1}
    tool, params = saying(result={"content": [], "structuredContent": numbers})
    [reply] = connect(CONFIG, "--allow-tool=s.say").calls((tool, {**params, **numbers}))
    assert reply["structuredContent"] == numbers
    sent = parse((dispatcher.cwd / "requests").read_text())[-1]
    assert sent["params"]["arguments"]["n"] == numbers["n"]
