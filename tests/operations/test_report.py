import os

import pytest
from events import column, finish, next_outcome
from harness import parse

from .readers import gauges
from .support import WARNING, answers, manifest, refusal, sh

OK = '{"id":"a","status":"ok","result":{"z":1.50,"a":12345678901234567890123},"ms":4}\n'


@pytest.mark.parametrize("name", ["jsonl", "json", "table", "junit", "tap", "nagios"])
def test_it_prints_and_exits_as_the_batch_did(dispatcher, name):
    tasks = manifest(dispatcher, answers("a", {"n": 1}), answers("b", WARNING), sh("c", "exit 1"))
    batch = dispatcher.call("batch", tasks, "--stats", "--format", name, "--output", "jsonl=saved")
    report = dispatcher.call("report", "saved", "--format", name)
    assert (report.returncode, report.stdout) == (2, batch.stdout)


def test_files_and_stdin_are_joined_and_results_keep_their_spelling(dispatcher):
    other = OK.replace('"id":"a"', '"id":"b"')
    done = dispatcher.call("report", dispatcher.write("saved", OK), "-", stdin=other)
    assert (done.returncode, done.stdout) == (0, OK + other)


def test_it_prints_before_its_input_ends(dispatcher):
    dispatcher.write("saved", OK * 10000)
    process = dispatcher.start("report", wrapper=["sh", "-c", 'cat saved - | "$@"', "sh"])
    assert [next_outcome(process), *finish(process)] == parse(OK * 10000)


@pytest.mark.parametrize(
    "line", [b"text", b"{}", b"\xff", OK[:30].encode(), b'{"id":"a","status":"fine","ms":1}']
)
def test_a_damaged_line_is_unknown(dispatcher, line):
    done = dispatcher.call("report", dispatcher.write("saved", line + b"\n" + OK.encode()))
    assert (done.returncode, column(parse(done.stdout), "status")) == (3, ["unknown", "ok"])


@pytest.mark.parametrize("files", [[], ["missing"]])
def test_nothing_to_read_is_not_healthy(dispatcher, files):
    refusal(dispatcher.call("report", *files))


def test_the_completion_time_is_the_outcomes_or_else_the_files(dispatcher):
    dated = OK.replace('"id":"a"', '"id":"b","finished_at":"1970-01-02T00:00:00Z"')
    os.utime(dispatcher.write("saved", OK + dated), (500, 500))
    found = gauges(dispatcher.call("report", "saved", "--format", "prometheus").stdout)
    assert [found["completion_timestamp_seconds", name] for name in "ab"] == [500, 86400]
    assert found["duration_seconds", "a"] == 0.004


def test_it_writes_other_formats_to_files(dispatcher):
    done = dispatcher.call("report", dispatcher.write("saved", OK), "--output", "tap=all.tap")
    assert (done.returncode, done.stdout) == (0, OK)
    assert (dispatcher.cwd / "all.tap").read_text() == dispatcher.call(
        "report", "saved", "--format=tap"
    ).stdout
