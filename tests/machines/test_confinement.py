"""Limits, grants and paths, as the host applies them."""

import socket

import pytest
from events import LINGER, column
from operations.support import manifest, sh

from .support import on


def test_limits_hold(dispatcher, host):
    wait = f"sleep {LINGER}"
    tasks = [
        sh("timeout", wait, timeout="100ms"),
        sh("stalled", wait, idle_timeout=0.1),
        {"id": "memory", "code": "import time; x = b'x' * 10**8; time.sleep(60)", "memory": "40M"},
        sh("cpu_time", "while :; do :; done", cpu_time="200ms"),
        sh("processes", f"for n in 1 2 3 4 5 6; do {wait} & done; wait", processes=3),
        sh("max_output", "head -c 1025 /dev/zero", max_output="1K"),
        sh("max_file", "head -c 5000 /dev/zero >$TMPDIR/f", max_file="1K"),
        sh("max_result", "echo [123]", max_result=4),
    ]
    outcomes = dispatcher.batch(*on("a"), tasks=tasks)
    assert [o.get("limit", o["status"]) for o in outcomes] == column(tasks, "id")


def test_sizes_arrive_exact(dispatcher, host):
    tasks = [sh(str(n), f"head -c {n} /dev/zero", adapter="exit") for n in [1234567, 1234568]]
    outcomes = dispatcher.batch(*on("a"), "--max-output", 1234567, tasks=tasks)
    assert column(outcomes, "status") == ["ok", "limit"]


def test_the_sandbox_guards_the_hosts_files(dispatcher, host):
    host.write("data/private", "{}")
    read, write = "cat data/private", "touch data/new && echo {}"
    tasks = [
        sh("read", read),
        sh("write", write, allow_read=["~/data"]),
        sh("granted read", read, allow_read=["~/data"]),
        sh("granted write", write, allow_write=[f"{host.home}/data"]),
        sh("control", read, sandbox=False),
    ]
    outcomes = dispatcher.batch(*on("a"), manifest(dispatcher, *tasks))
    assert column(outcomes, "status") == ["denied", "denied", "ok", "ok", "ok"]
    assert f"{host.home}/data" in outcomes[0]["hint"]


def test_the_read_base_arrives(dispatcher, host):
    path = host.write(host.directory / "outside", "{}")
    tasks = [sh(base, f"cat {path}", read=base, cwd="/usr") for base in ["machine", "workspace"]]
    assert column(dispatcher.batch(*on("a"), tasks=tasks), "status") == ["ok", "denied"]


def test_network_grants_arrive(dispatcher, host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        code = f"import socket; socket.create_connection(('127.0.0.1', {port})); print([])"
        grants = [False, [], [f"127.0.0.1:{host.port}"], [f"127.0.0.1:{port}"], ["127.0.0.1"], True]
        tasks = [{"code": code, "allow_net": grant} for grant in grants]
        outcomes = dispatcher.batch(*on("a"), tasks=tasks)
        narrowed = dispatcher.batch(*on("a"), "--allow-net", tasks=tasks[2:4])
    assert column(outcomes, "status") == ["denied"] * 3 + ["ok"] * 3
    assert column(narrowed, "status") == ["denied", "ok"]


def test_built_in_tools_run_on_the_host(dispatcher, host):
    host.write("data/note", "there")
    code = "import subagent; subagent.result(subagent.call('read_file', path='note'))"
    task = {"code": code, "cwd": f"{host.home}/data", "allow_tool": ["read_file"]}
    tasks = [task, {**task, "code": f"{code}; {code}", "max_calls": 1}]
    read, greedy = dispatcher.batch(*on("a"), tasks=tasks)
    assert (read["result"], greedy["limit"]) == ({"content": "there"}, "max_calls")


@pytest.mark.parametrize("path", ["{home}/data", "~/data", "data"])
@pytest.mark.parametrize("given_in", ["flag", "manifest"])
@pytest.mark.parametrize(
    ("field", "code"), [("cwd", "cat note"), ("allow_read", "cat data/note")], ids=["cwd", "grant"]
)
def test_paths_are_the_hosts(dispatcher, host, field, code, given_in, path):
    host.write("data/note", "{}")
    path = path.format(home=host.home)
    flags = [f"--{field.replace('_', '-')}={path}"] if given_in == "flag" else []
    fields = {} if flags else {field: path if field == "cwd" else [path]}
    tasks = manifest(dispatcher, sh("t", code, **fields))
    [outcome] = dispatcher.batch(*on("a"), *flags, tasks, env={"HOME": str(dispatcher.cwd)})
    if (field, path) == ("allow_read", "data"):
        assert outcome["status"] == "not_started" and "`cwd`" in outcome["error"]
    else:
        assert outcome["status"] == "ok", outcome


def test_a_relative_grant_starts_at_cwd_and_never_opens_the_home(dispatcher, host):
    host.make_directory("data")
    task = sh("home", "touch made; echo {}", allow_write=["."])
    tasks = manifest(dispatcher, task, {**task, "id": "data", "cwd": "data"})
    assert column(dispatcher.batch(*on("a"), tasks), "status") == ["not_started", "ok"]
    assert list(host.home.rglob("made")) == [host.home / "data/made"]
