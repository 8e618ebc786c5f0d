"""The state directory: where it is, and what happens when it cannot be used."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from events import column
from harness import parse
from mcp_protocol.support import HANDSHAKE, Client
from tools.support import CALLER

from .support import counted, manifest, refusal, runs, sh, sql, state_bytes

FIXTURES = Path(__file__).with_name("fixtures")
FILL = 'head -c 1M /dev/zero >"$state/filler" 2>/dev/null'
SEAL = 'mount -o remount,ro "$state"'
USE = '"$1" run --sh false >/dev/null'


@pytest.fixture(
    params=[FILL, SEAL, f"{USE}; {FILL}", f"{USE}; {SEAL}"],
    ids=["full", "read-only", "used-then-full", "used-then-read-only"],
)
def unusable(request):
    """A wrapper that mounts a small file system, seen by no other process, as the state."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    mount = 'state=$DISPATCHER_STATE_DIR; mount -t tmpfs -o size=512k tmpfs "$state" || exit 99'
    return [
        "unshare",
        "--mount",
        *as_root,
        "sh",
        "-c",
        f'{mount}; {request.param}; exec "$@"',
        "sh",
    ]


def test_a_foreground_outcome_prints_without_the_state(dispatcher, unusable):
    tasks = manifest(dispatcher, counted("a"), sh("b", "echo broken >&2; exit 1"))
    done = dispatcher.call("batch", tasks, wrapper=unusable)
    good, bad = parse(done.stdout)
    assert (done.returncode, good["status"], bad["error"]) == (2, "ok", "broken")
    assert "log" not in bad


def test_the_run_tool_returns_the_output_of_failed_code_without_it(dispatcher, unusable):
    calls = [["run", {"language": "sh", "code": "echo said; echo broken >&2; exit 1"}]]
    words = ["--allow-tool=run", "--input", json.dumps(calls), "--python", CALLER]
    [outcome] = parse(dispatcher.call("run", *words, wrapper=unusable).stdout)
    [answer] = outcome["result"]
    assert answer["status"] == "failed"
    assert (answer.get("stdout"), answer.get("stderr")) == ("said\n", "broken\n")


@pytest.mark.parametrize("flag", ["--background", "--resume=r"])
def test_recorded_work_refuses_to_start_without_it(dispatcher, unusable, flag):
    refusal(dispatcher.call("batch", manifest(dispatcher, counted("a")), flag, wrapper=unusable))
    assert runs(dispatcher) == []


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_file_from_a_newer_version_is_refused_untouched(dispatcher, journal):
    log = dispatcher.run("--sh", "exit 1")["log"]
    sql(dispatcher.state, f"PRAGMA journal_mode = {journal}")
    sql(dispatcher.state, "PRAGMA user_version = 9999")
    before = state_bytes(dispatcher)
    batch = ["batch", manifest(dispatcher, counted("a"))]
    for words in (["jobs"], ["logs", log], [*batch, "--background"], [*batch, "--resume=r"]):
        assert "newer" in refusal(dispatcher.call(*words))
    [outcome] = parse(dispatcher.call("run", "--sh", "exit 1").stdout)
    assert (outcome["status"], "log" in outcome, runs(dispatcher)) == ("failed", False, [])
    assert state_bytes(dispatcher) == before


@pytest.mark.parametrize(
    "variable, below",
    [
        ("DISPATCHER_STATE_DIR", "."),
        ("XDG_STATE_HOME", "dispatcher"),
        ("HOME", ".local/state/dispatcher"),
    ],
)
def test_where_it_is_and_that_it_is_private(dispatcher, variable, below):
    for name in ("DISPATCHER_STATE_DIR", "XDG_STATE_HOME"):
        dispatcher.env.pop(name, None)
    base = dispatcher.cwd / "new"
    dispatcher.run("--lock=x", "--sh", "exit 1", env={variable: str(base)}, umask=0)
    state = base / below
    assert sql(state, "PRAGMA journal_mode") == [("wal",)]
    assert [path for path in (state, *state.rglob("*")) if path.stat().st_mode & 0o077] == []


@pytest.fixture(params=sorted(FIXTURES.glob("*.db")), ids=lambda path: path.stem)
def expected(dispatcher, request):
    """Makes a stored file the state, and gives what must be read from it."""
    stored = request.param
    shutil.copyfile(stored, dispatcher.state / "state.db")
    # Or retention would delete it all for its age.
    sql(dispatcher.state, "UPDATE record SET touched_at = strftime('%s')")
    dispatcher.options["cwd"] = "/"
    return json.loads(stored.with_suffix(".json").read_text())


def test_the_present_format_has_a_stored_file(dispatcher):
    dispatcher.run("--sh", "exit 1")
    [[version]] = sql(dispatcher.state, "PRAGMA user_version")
    assert (FIXTURES / f"state-v{version}.db").exists(), "store_state.py makes it"


def test_migration_keeps_every_row_and_gives_the_present_format(dispatcher, expected):
    state, fresh = dispatcher.state, dispatcher.cwd / "fresh"
    queries = []
    for [table] in sql(state, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        columns = [f'"{row[1]}"' for row in sql(state, f"PRAGMA table_info({table})")]
        queries.append(f"SELECT {', '.join(columns)} FROM {table}")
    before = [sql(state, query) for query in queries]
    dispatcher.lines("jobs")
    assert [sql(state, query) for query in queries] == before

    dispatcher.run("--sh", "exit 1", env={"DISPATCHER_STATE_DIR": str(fresh)})
    for query in ["PRAGMA user_version", "SELECT name, sql FROM sqlite_master ORDER BY name"]:
        assert sql(state, query) == sql(fresh, query)


def test_mcp_sees_only_its_own_records_in_a_stored_file(dispatcher, expected):
    with closing(Client(dispatcher.start("mcp"))) as client:
        client.connect(HANDSHAKE)
        seen = list(client.listed())
        for log, _, _ in expected["logs"]:
            _, is_error = client.reply(client.begin("jobs", action="logs", id=log))
            seen += [] if is_error else [log]
    assert seen == expected.get("seen_over_mcp", [])


def test_a_file_from_any_release_opens_whole(dispatcher, expected):
    def assert_includes(outcomes, originals):
        assert len(outcomes) == len(originals)
        assert outcomes == [{**new, **old} for new, old in zip(outcomes, originals)]

    resumed = dispatcher.batch("--resume=stored", tasks=expected["tasks"])
    assert column(resumed, "status") == ["ok", "failed", "unknown"]
    assert_includes(resumed[:1], [expected["resumed"]])
    assert_includes(dispatcher.lines("jobs"), expected["jobs"])
    assert not any("doing" in line for line in dispatcher.lines("jobs"))
    for job, (exit_code, outcomes) in expected["waits"].items():
        done = dispatcher.call("wait", job)
        assert done.returncode == exit_code
        assert_includes(parse(done.stdout), outcomes)
    for log, part, text in expected["logs"]:
        assert dispatcher.call("logs", log, "--part", part).stdout == text
    assert sql(dispatcher.state, "PRAGMA integrity_check") == [("ok",)]
