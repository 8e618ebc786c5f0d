"""An MCP file that was written for another client keeps its meaning and its secrets."""

import json

import pytest
from events import column
from operations.support import refusal
from tools.support import DECOY, call, calls

from .support import CONFIG, configure, noted, text_of, toy


def get_env(dispatcher, *names, config=CONFIG):
    wanted = [("toy.get_env", {"name": name}) for name in names]
    return list(map(text_of, calls(dispatcher, wanted, config)))


@pytest.mark.parametrize(
    "fields",
    [
        {"excludeTools": ["get_*", "big", "die", "f*", "hold", "reject"]},
        {"includeTools": ["echo", "die"], "disabledTools": ["die"]},
        {"enabled_tools": ["echo"]},
        {"tools": ["echo"]},
    ],
    ids=str,
)
def test_an_excluded_tool_can_be_neither_seen_nor_called(dispatcher, fields):
    configure(dispatcher, toy=toy(**fields))
    error = call(dispatcher, "toy.die", {}, CONFIG, tools="toy.die")
    assert error == {"code": "denied", "message": "toy: the MCP file excludes die"}
    assert noted(dispatcher, "starts") == []
    listed, reply = calls(dispatcher, [("tools", {}), ("toy.echo", {})], CONFIG, tools="toy.*")
    assert (column(listed, "name"), text_of(reply)) == (["toy.echo"], "echoed")


@pytest.mark.parametrize(
    "fields, settings",
    [
        ({"enabled": False}, {}),
        ({"isActive": False}, {}),
        ({}, {"mcp": {"excluded": ["off"]}}),
        ({}, {"mcp": {"allowed": ["on"]}}),
    ],
    ids=str,
)
def test_a_server_that_is_turned_off(dispatcher, fields, settings):
    servers = {"on": toy(enabled=True), "off": toy(**fields)}
    dispatcher.write("servers.json", json.dumps({"mcpServers": servers, **settings}))
    reply, error = calls(dispatcher, [("on.echo", {}), ("off.echo", {})], CONFIG)
    assert (text_of(reply), error["code"]) == ("echoed", "unknown_tool")


def test_a_filter_that_is_no_list_refuses_the_file(dispatcher):
    configure(dispatcher, toy=toy(excludeTools={"die": True}))
    message = refusal(dispatcher.call("mcp", CONFIG))
    assert "servers.json: the server toy: `excludeTools` is a list of names" in message


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {TOY, "a": {"url": "${URL}", "oauth": {"clientSecret": "DECOY"}}}}',
        '{"mcpServers": {TOY, "a": {"enabled": false, "auth": {"CLIENT_SECRET": "DECOY"}}}}',
        '{"mcpServers": {TOY}, "projects": {"p": {"mcpServers": {"a": {"env": {"KEY": "DECOY"}}}}}}',
        '{"mcpServers": {TOY}, "primaryApiKey": "DECOY"}',
        '{"mcpServers": {TOY}} // "API_TOKEN": "DECOY"',
    ],
)
def test_a_secret_anywhere_is_hidden_and_masked(dispatcher, text):
    # The server's own entry gives no reason to hide the file.
    entry = {"command": "${PYTHON}", "args": ["${TOY}"]}
    env = {"PYTHON": toy()["command"], "TOY": toy()["args"][1], "SEEN": DECOY}
    text = text.replace("TOY", f'"toy": {json.dumps(entry)}')
    dispatcher.write("servers.json", text.replace("DECOY", DECOY))
    assert dispatcher.run(CONFIG, "--sh", "cat servers.json")["status"] == "denied"
    assert text_of(call(dispatcher, "toy.get_env", {"name": "SEEN"}, CONFIG, env=env)) == "***"


def test_comments_trailing_commas_and_values_that_are_not_strings(dispatcher):
    text = """// Written by an editor.
    {"servers": {"toy": {%s, /* no */ "cwd": null,
        "env": {"PORT": 8080, "RATE": 1.10, "DEBUG": true, "NONE": null, "URL": "a://b/*c*/",},
    },},}"""
    dispatcher.write("servers.json", (text % json.dumps(toy(7))[1:-1]).encode("utf-8-sig"))
    values = get_env(dispatcher, "PORT", "RATE", "DEBUG", "URL")
    assert values == ["8080", "1.10", "true", "a://b/*c*/"]
    assert json.loads(text_of(call(dispatcher, "toy.get_args", {}, CONFIG)))[1:] == ["7"]


def test_an_env_file_is_loaded_masked_and_protected(dispatcher):
    lines = ["# Settings", "export A='a ${b}'", "B=file", f'API_TOKEN="{DECOY}"']
    dispatcher.write("inner/.env", "\r\n".join(lines).encode("utf-8-sig"))
    configure(dispatcher, toy=toy(envFile="inner/.env", env={"B": "entry"}))
    assert get_env(dispatcher, "A", "B", "API_TOKEN") == ["a ${b}", "entry", "***"]
    assert dispatcher.run(CONFIG, "--sh", "cat inner/.env")["status"] == "denied"
    outcome = dispatcher.run(CONFIG, "--allow-write=inner", "--sh", "echo {}")
    assert outcome["status"] == "not_started" and "inner/.env" in outcome["error"]


@pytest.mark.parametrize("path", [".env", "${workspaceFolder}/.env"])
def test_an_editors_file_belongs_to_its_project(dispatcher, path):
    dispatcher.write("project/.env", "A=found")
    servers = {"toy": toy(envFile=path, cwd="${workspaceFolder}")}
    dispatcher.write("project/.vscode/mcp.json", json.dumps({"servers": servers}))
    assert get_env(dispatcher, "A", config="--mcp-config=project/.vscode/mcp.json") == ["found"]
    assert len(noted(dispatcher, "project/starts")) == 1


@pytest.mark.parametrize(
    "fields, causes",
    [
        ({"envFile": "absent.env"}, ["`envFile`", "absent.env", "No such file"]),
        ({"envFile": "bad"}, ["`envFile`", "line 2 is not NAME=VALUE"]),
        ({"cwd": "absent"}, ["`cwd`", "absent", "No such file"]),
        ({"cwd": "bad"}, ["`cwd`", "is not a directory"]),
        ({"command": "./program"}, ["program", "No such file"]),
    ],
    ids=str,
)
def test_why_a_server_cannot_start(dispatcher, fields, causes):
    dispatcher.write("bad", f"A=1\nB {DECOY}\n")
    dispatcher.write("program", "#!/absent/interpreter\n").chmod(0o755)
    configure(dispatcher, broken={**toy(), **fields}, toy=toy())
    error, reply = calls(dispatcher, [("broken.echo", {}), ("toy.echo", {})], CONFIG)
    assert (error["code"], text_of(reply)) == ("unavailable", "echoed")
    for cause in causes:
        assert cause in error["message"]
    assert DECOY not in error["message"]
