"""What a model is told, and what clients need of it."""

import json

import pytest

from .support import CONFIG, HANDSHAKE, STATELESS, configure, noted, toy


def size(tools):
    return len(json.dumps(list(tools.values()), separators=(",", ":"), ensure_ascii=False).encode())


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", STATELESS])
def test_every_revision_gets_the_same_tools(connect, revision):
    client = connect(revision=revision)
    assert client.tools() == connect(revision=HANDSHAKE).tools()
    assert client.run(code="print([1])")["result"] == [1]


def test_discovery_offers_both_revisions(connect):
    found = connect(revision=STATELESS).call("server/discover")
    assert {HANDSHAKE, STATELESS} <= set(found["supportedVersions"])
    assert list(found["capabilities"]) == ["tools"]


@pytest.mark.parametrize("letter", ["a", "語", '"', "\\", "\x01"])
def test_they_fit_in_2400_bytes_however_long_the_grants(dispatcher, connect, letter):
    configure(dispatcher, **{f"server{n}": toy() for n in range(20)})
    flags = [CONFIG, "--allow-tool=*", "--read=machine"]
    for n in range(20):
        read, written = (dispatcher.write(f"{letter * 60}{kind}{n}", "") for kind in "rw")
        flags += ["--allow-read", read, "--allow-write", written, f"--allow-net=127.0.0.1:{n + 1}"]
    assert size(connect(*flags).tools()) <= 2400
    assert noted(dispatcher, "starts") == []


def test_schemas_have_nothing_that_clients_reject(connect):
    def check(schema):
        assert isinstance(schema, dict)
        assert isinstance(schema["type"], str)
        assert set(schema) <= {"type", "properties", "required", "items", "enum", "description"}
        assert set(schema.get("required", [])) <= set(schema.get("properties", []))
        if schema["type"] == "array":
            check(schema["items"])
        for inner in schema.get("properties", {}).values():
            check(inner)

    tools = connect().tools()
    for tool in tools.values():
        check(tool["inputSchema"])
        assert tool["inputSchema"]["type"] == "object"
        assert "outputSchema" not in tool
    arguments = {"code", "language", "script", "args", "input", "timeout", "background"}
    assert set(tools["run"]["inputSchema"]["properties"]) == arguments


@pytest.mark.parametrize(
    "flags, is_read_only",
    [
        ([], True),
        (["--read=machine", "--allow-tool=read_file,write_file,http,spawn"], True),
        (["--allow-write=."], False),
        (["--allow-net"], False),
        (["--allow-net=127.0.0.1:9"], False),
        (["--allow-socket=."], False),
        (["--no-sandbox"], False),
        ([CONFIG, "--allow-tool=toy.echo"], False),
        (["--tool=own=own.py", "--allow-tool=own"], False),
    ],
    ids=str,
)
def test_the_annotations_follow_the_grants(dispatcher, connect, flags, is_read_only):
    configure(dispatcher, toy=toy())
    dispatcher.write("own.py", "print({})")
    client = connect(*flags)
    tools = client.tools()
    assert tools["run"]["annotations"]["readOnlyHint"] is is_read_only
    assert tools["run"]["annotations"]["destructiveHint"] is not is_read_only
    is_closed = is_read_only or flags == ["--allow-write=."]
    assert tools["run"]["annotations"]["openWorldHint"] is not is_closed
    assert tools["jobs"]["annotations"] == {
        "readOnlyHint": False,
        "destructiveHint": not is_read_only,
        "idempotentHint": True,
        "openWorldHint": False,
    }
    if is_read_only:
        assert client.run(code="open('made', 'w')")["status"] == "denied"


def test_the_description_teaches_the_contract_and_the_grants(dispatcher, connect):
    plain = connect().tools()["run"]["description"]
    for words in ["JSON last", "noisy", "Reads: workspace", "Network: none", "Tools: none"]:
        assert words in plain
    assert ".call(" not in plain

    configure(dispatcher, toy=toy())
    dispatcher.write("out/file", "")
    flags = ["--allow-write=out", "--allow-net=127.0.0.1:9", "--allow-tool=search,toy.get_*"]
    granted = connect(CONFIG, *flags).tools()["run"]["description"]
    for words in [".call(", ".tools(", "./out", "127.0.0.1:9", "search,toy.get_*"]:
        assert words in granted
    assert "No sandbox" in connect("--no-sandbox").tools()["run"]["description"]
