"""--output FORMAT=FILE."""

import json
import signal

import pytest
from events import column, finish, next_outcome
from harness import parse

from .readers import gauges
from .support import answers, counted, held, manifest, pid_of, refusal, release, runs


@pytest.fixture
def old(dispatcher):
    return dispatcher.write("out/report", "old")


@pytest.fixture
def halfway(dispatcher, old):
    tasks = manifest(dispatcher, answers("a"), held("b"))
    process = dispatcher.start("batch", tasks, "--output", f"jsonl={old}")
    next_outcome(process)
    pid_of(dispatcher, "b")
    return process


def test_it_may_repeat(dispatcher):
    flags = [f"--output={name}={name}" for name in ("jsonl", "json", "prometheus")]
    outcomes = dispatcher.batch(*flags, tasks=[answers("a"), answers("b")])
    assert parse((dispatcher.cwd / "jsonl").read_text()) == outcomes
    assert json.loads((dispatcher.cwd / "json").read_text()) == outcomes
    assert gauges((dispatcher.cwd / "prometheus").read_text())["healthy", "b"] == 1


def test_a_reader_sees_the_old_file_or_the_whole_new_one(dispatcher, old, halfway):
    old.chmod(0o640)
    with old.open() as reader:
        assert old.read_text() == "old"
        release(dispatcher)
        finish(halfway)
        assert reader.read() == "old"
    assert column(parse(old.read_text()), "id") == ["a", "b"]
    assert (list(old.parent.iterdir()), old.stat().st_mode & 0o777) == ([old], 0o640)


def test_a_killed_dispatcher_leaves_the_old_file_and_nothing_else(old, halfway):
    halfway.kill()
    halfway.wait()
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


def test_an_interrupted_batch_is_written_whole(old, halfway):
    halfway.send_signal(signal.SIGTERM)
    finish(halfway)
    assert column(parse(old.read_text()), "status") == ["ok", "cancelled"]


def test_no_tasks_leave_the_old_file(dispatcher, old):
    refusal(dispatcher.call("batch", "-", "--output", f"jsonl={old}"))
    assert old.read_text() == "old"


def test_a_link_is_followed(dispatcher, old):
    (dispatcher.cwd / "link").symlink_to(old)
    outcomes = dispatcher.batch("--output", "jsonl=link", tasks=[answers("a")])
    assert parse(old.read_text()) == outcomes


def test_a_new_file_is_readable_by_a_collector(dispatcher):
    dispatcher.batch("--output", "prometheus=new", tasks=[answers("a")], umask=0o022)
    assert (dispatcher.cwd / "new").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("value", ["junit=missing/file", "junit=.", "junit", "yaml=file"])
def test_an_unusable_destination_runs_nothing(dispatcher, value):
    refusal(dispatcher.call("batch", manifest(dispatcher, counted("a")), "--output", value))
    assert runs(dispatcher) == []
