"""Likely first mistakes are forgiven, or explained."""

import contextlib
import sqlite3

import pytest


@pytest.mark.parametrize(
    "language, code",
    [
        ("bash", "echo 1"),
        ("shell", "echo 1"),
        ("javascript", "console.log(1)"),
        ("js", "console.log(1)"),
    ],
)
def test_other_names_for_languages(dispatcher, language, code):
    [outcome] = dispatcher.batch(tasks=[{"language": language, "code": code}])
    assert outcome["result"] == 1


@pytest.mark.parametrize(
    "flag, code, hint",
    [
        ("--node", "import subagent from 'subagent'", 'require("subagent")'),
        ("--sh", "subagent input", '. "$SUBAGENT_SH"'),
        ("--sh", "echo words", "--adapter text"),
    ],
)
def test_a_hint_gives_the_fix(dispatcher, flag, code, hint):
    assert hint in dispatcher.run(flag, code)["hint"]


@pytest.mark.parametrize("mode, query", [("wal", "select * from t"), ("delete", "drop table t")])
def test_a_database_that_cannot_be_written_is_denied(dispatcher, mode, query):
    path = dispatcher.write("data/app.db", "")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"pragma journal_mode = {mode}; create table t (x)")
    code = f"import sqlite3; sqlite3.connect('{path}').execute('{query}'); print(1)"
    outcome = dispatcher.run("--python", code)
    assert (outcome["status"], outcome["hint"]) == ("denied", f"--allow-write {path.parent}")
    assert dispatcher.run(*outcome["hint"].split(), "--python", code)["status"] == "ok"


@pytest.mark.parametrize("form", ["table", "nagios", "junit", "tap"])
def test_a_report_shows_what_a_failed_check_said(dispatcher, form):
    code = """echo '{"healthy": false, "summary": "lag 900s"}'; exit 2"""
    assert "(said: lag 900s)" in dispatcher.call("run", f"--format={form}", "--sh", code).stdout


def test_a_lock_is_held_for_each_share(dispatcher):
    dispatcher.write("nap.sh", "sleep 30")
    dispatcher.write("quick.sh", "echo {}")
    words = ["batch", "--lock=checks", "nap.sh", "quick.sh"]
    first = dispatcher.start(*words, "--shard=1/2")
    assert '"shard"' in first.stdout.readline()
    assert dispatcher.call(*words, "--shard=2/2").returncode == 0
    assert "held by another run" in dispatcher.call(*words, "--shard=1/2").stderr
    first.terminate()
    first.wait()


def test_an_unusable_lock_names_the_variable(dispatcher):
    env = {"DISPATCHER_STATE_DIR": str(dispatcher.write("file", "") / "state")}
    done = dispatcher.call("run", "--lock=checks", "--sh", "echo {}", env=env)
    assert "DISPATCHER_STATE_DIR" in done.stderr
