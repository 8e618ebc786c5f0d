"""The `mcpServers` file, and the credentials in it."""

import json

import pytest
from operations.support import refusal
from tools.support import DECOY, call, calls, everything_kept

from .support import CONFIG, configure, text_of, toy


def test_variables_are_expanded(dispatcher):
    dispatcher.write("inner/file", "")
    args = [
        "${A}-${env:A}",
        "${UNSET:-default}",
        "${EMPTY:-default}",
        "${EMPTY}",
        "$A",
        "${NESTED}",
    ]
    entry = {**toy(*args, cwd="inner", env={"SET": "<${A}>"}), "command": "${PYTHON}"}
    configure(dispatcher, toy=entry)
    env = {"A": "a b", "EMPTY": "", "NESTED": "${A}", "PYTHON": toy()["command"]}
    wanted = [("toy.get_args", {}), ("toy.get_env", {"name": "SET"})]
    given, value = map(text_of, calls(dispatcher, wanted, CONFIG, env=env))
    inner = str((dispatcher.cwd / "inner").resolve())
    assert json.loads(given) == [inner, "a b-a b", "default", "default", "", "$A", "${A}"]
    assert value == "<a b>"


def test_an_unset_variable_fails_only_its_server(dispatcher):
    configure(dispatcher, needy=toy(env={"API_TOKEN": "${UNSET}"}), toy=toy())
    error, reply = calls(dispatcher, [("needy.echo", {}), ("toy.echo", {})], CONFIG)
    assert (error["code"], text_of(reply)) == ("unavailable", "echoed")
    assert "UNSET" in error["message"]


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_file_written_for_another_client(dispatcher, key):
    servers = {"my toy.v2": toy(type="stdio", autoApprove=[]), "off": {"disabled": True}}
    text = json.dumps({"theme": "dark", key: servers}, indent=2).replace("\n", "\r\n")
    dispatcher.write("servers.json", text.encode("utf-8-sig"))
    reply, off = calls(dispatcher, [("my_toy_v2.echo", {}), ("off.echo", {})], CONFIG)
    assert (text_of(reply), off["code"]) == ("echoed", "unknown_tool")


def test_the_old_sse_transport_is_named(dispatcher):
    configure(dispatcher, old={"type": "sse", "url": "http://127.0.0.1:9/sse"})
    assert "streamable HTTP" in call(dispatcher, "old.echo", {}, CONFIG)["message"]


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "No such file"),
        ('{"mcpServers": {\n"a": ', "line 2"),
        ("[]", "object"),
        ("{}", "mcpServers"),
        ({"a": {}}, "the server a needs `command` or `url`"),
        ({"a": {"command": "x", "url": "y"}}, "`command` or `url`"),
        ({"a": {"command": "x", "args": DECOY}}, "args"),
        ({"a": {"command": "x", "env": DECOY}}, "env"),
        ({"a": DECOY}, "mcpServers.a"),
        ({"a.b": {"command": "x"}, "a_b": {"command": "x"}}, "name"),
    ],
    ids=str,
)
def test_a_bad_file_is_explained_without_its_values(dispatcher, content, cause):
    if isinstance(content, dict):
        configure(dispatcher, **content)
    elif content:
        dispatcher.write("servers.json", content)
    for words in (["mcp"], ["run", "--sh", "echo {}"]):
        message = refusal(dispatcher.call(*words, CONFIG))
        assert "servers.json" in message
        assert cause in message
        assert DECOY not in message


@pytest.mark.parametrize(
    "name, value",
    [
        ("API_TOKEN", DECOY),
        ("API_TOKEN", "${GIVEN}"),
        ("GITHUB_PAT", "${GIVEN}"),
        ("DATABASE_URL", f"postgres://user:{DECOY}@127.0.0.1/db"),
        ("DATABASE_URL", "postgres://user:${GIVEN}@127.0.0.1/db"),
        ("DATABASE_URL", "${GIVEN_URL}"),
    ],
)
def test_a_credential_is_masked_in_all_that_a_server_says(dispatcher, name, value):
    configure(dispatcher, toy=toy(env={name: value}))
    said = {"message": f"bad ${name}"}
    wanted = [("toy.get_env", {"name": name}), ("toy.fail", said), ("toy.reject", said)]
    wanted += [("tools", {}), ("tools", {"query": "toy.echo"})]
    env = {"GIVEN": DECOY, "GIVEN_URL": f"postgres://user:{DECOY}@127.0.0.1/db"}
    answers = calls(dispatcher, wanted, CONFIG, "--keep-logs", env=env)
    assert text_of(answers[0]) == answers[0]["structuredContent"][name]
    assert DECOY not in json.dumps(answers)
    assert DECOY.encode() not in everything_kept(dispatcher)


@pytest.mark.parametrize("base", ["workspace", "machine"])
def test_a_script_finds_no_credential_by_itself(dispatcher, connect, base):
    configure(dispatcher, toy=toy(env={"API_TOKEN": DECOY, "OTHER_TOKEN": "${GIVEN}"}))
    (dispatcher.cwd / "link").symlink_to("servers.json")
    client = connect(CONFIG, f"--read={base}", "--allow-tool=*", env={"GIVEN": DECOY})
    pid = text_of(client.calls("toy.get_pid")[0])
    places = f"servers.json link /proc/{pid}/environ /proc/{client.process.pid}/environ"
    code = f"echo [$({{ env; cat {places} 2>&1; }} | grep -ac {DECOY})]"
    assert client.run(code=code, language="sh")["partial"] == [0]
    read, found = client.calls(
        ("read_file", {"path": "servers.json"}), ("search", {"pattern": DECOY})
    )
    assert (read["code"], found["matches"]) == ("denied", [])


@pytest.mark.parametrize(
    "entry",
    [
        toy(env={"API_TOKEN": DECOY}),
        toy(env={"API_TOKEN": f"${{UNSET:-{DECOY}}}"}),
        toy(f"--api-key={DECOY}"),
        {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": f"Bearer {DECOY}"}},
        {"url": f"http://127.0.0.1:9/mcp?api_key={DECOY}"},
        toy(env={"API_TOKEN": DECOY}, disabled=True),
        {"url": f"http://127.0.0.1:9/{DECOY}/mcp"},
        toy(),
    ],
    ids=["env", "default", "argument", "header", "url", "disabled", "path", "none"],
)
def test_a_write_grant_over_the_file_is_refused(dispatcher, entry):
    configure(dispatcher, toy=entry)
    code = f"echo [$(grep -c {DECOY} servers.json)]"
    outcome = dispatcher.run(CONFIG, "--allow-write=.", "--sh", code)
    assert outcome["status"] == "not_started", outcome
    assert "servers.json" in outcome["error"]


@pytest.mark.parametrize("source", ["cwd", "program", "argument", "link"])
def test_a_script_cannot_write_what_its_server_runs(dispatcher, source):
    planted = dispatcher.write("out/server", "#!/bin/sh\n")
    planted.chmod(0o755)
    (dispatcher.cwd / "out/link").symlink_to(dispatcher.write("elsewhere", ""))
    entries = {
        "cwd": toy(cwd="out"),
        "program": {"command": str(planted)},
        "argument": toy("out/server"),
        "link": toy("out/link"),
    }
    configure(dispatcher, toy=entries[source])
    words = [CONFIG, "--allow-write=out", "--sh", "echo {}"]
    outcome = dispatcher.run("--allow-tool=toy.echo", *words)
    assert outcome["status"] == "not_started" and "MCP server toy" in outcome["error"]
    assert dispatcher.run(*words)["status"] == "ok"


def test_a_write_grant_over_a_link_to_the_file_is_refused(dispatcher):
    configure(dispatcher, toy=toy())
    link = dispatcher.write("out/file", "").with_name("link.json")
    link.symlink_to("../servers.json")
    outcome = dispatcher.run(f"--mcp-config={link}", "--allow-write=out", "--sh", "echo {}")
    assert outcome["status"] == "not_started" and "link.json" in outcome["error"]


def test_a_write_grant_elsewhere_is_allowed(dispatcher):
    dispatcher.write("out/file", "")
    configure(dispatcher, toy=toy())
    assert text_of(call(dispatcher, "toy.echo", {}, CONFIG, "--allow-write=out")) == "echoed"


def test_inherited_credentials_are_masked_and_settings_are_not(dispatcher):
    configure(dispatcher, toy=toy())
    env = {"OTHER_API_KEY": DECOY, "GIT_AUTHOR_NAME": "Ada Lovelace", "SEARCH_PATH": "here:there"}
    answers = calls(dispatcher, [("toy.get_env", {"name": name}) for name in env], CONFIG, env=env)
    assert list(map(text_of, answers)) == ["***", "Ada Lovelace", "here:there"]


@pytest.mark.parametrize(
    "entry, status",
    [
        (toy(), "ok"),
        (toy(env={"API_TOKEN": "${GIVEN}"}), "ok"),
        ({"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${GIVEN}"}}, "ok"),
        (toy(env={"SETTING": DECOY}), "denied"),
        (toy(env={"API_TOKEN": f"${{UNSET:-{DECOY}}}"}), "denied"),
        (toy(f"--api-key={DECOY}"), "denied"),
        ({"url": f"http://127.0.0.1:9/mcp?k={DECOY}"}, "denied"),
        ({"url": f"http://127.0.0.1:9/{DECOY}/mcp"}, "denied"),
    ],
)
def test_the_file_is_hidden_only_if_it_may_hold_a_secret(dispatcher, entry, status):
    entry = {**entry, "args": entry["args"][2:]} if "args" in entry else entry
    configure(dispatcher, toy=entry)
    assert dispatcher.run(CONFIG, "--sh", "cat servers.json")["status"] == status


def test_one_server_cannot_tell_the_credential_of_another(dispatcher):
    configure(dispatcher, owner=toy(env={"API_TOKEN": DECOY}), other=toy(env={"SEEN": DECOY}))
    assert text_of(call(dispatcher, "other.get_env", {"name": "SEEN"}, CONFIG)) == "***"


def test_a_server_that_exits_says_where_to_look(dispatcher):
    configure(dispatcher, broken={"command": "false"})
    assert "DISPATCHER_LOG=warn" in call(dispatcher, "broken.echo", {}, CONFIG)["message"]
