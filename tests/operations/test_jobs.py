import os
import re
import signal
from contextlib import closing

import pytest
from events import LINGER, Watched, column, finish, next_outcome, until_exists
from harness import parse, wait_for

from .support import WARNING, answers, counted, echo, held, manifest, pid_of, refusal, release, runs


def test_a_job_from_start_to_end(dispatcher, jobs):
    assert dispatcher.lines("jobs") == []
    job = jobs.start(answers("a", WARNING), held("b"), flags=["-j1", "--output=jsonl=out"])
    pid_of(dispatcher, "b")
    [line] = dispatcher.lines("jobs")
    expected = {"job": job, "state": "running", "tasks": 2, "finished": 1}
    assert line == {**line, **expected, "cwd": str(dispatcher.cwd)}
    waiters = [dispatcher.start("wait", job) for _ in range(2)]
    release(dispatcher)
    first, second = map(finish, waiters)
    assert column(first, "result") == [WARNING, {}]
    assert first == second == dispatcher.lines("wait", job)
    assert first == parse((dispatcher.cwd / "out").read_text())
    assert [waiter.returncode for waiter in waiters] == [1, 1]
    dispatcher.lines("stop", job)
    assert jobs.states() == {job: "done"}


def test_jobs_shows_what_a_running_task_is_doing(dispatcher, jobs):
    def doing():
        [line] = dispatcher.lines("jobs")
        return line.get("doing")

    code = f"""
        . "$SUBAGENT_SH"
        subagent progress first; {until_exists("next")}
        subagent progress "then $S"; {until_exists("released")}
        echo {{}}
    """
    job = jobs.start(counted("a", code, secret=["S=decoy-doing"]), held("silent"))
    assert wait_for(doing) == {"a": "first"}
    dispatcher.write("next", "")
    wait_for(lambda: doing()["a"].startswith("then "))
    assert "decoy-doing" not in doing()["a"]
    release(dispatcher)
    assert column(dispatcher.lines("wait", job), "status") == ["ok", "ok"]
    assert doing() is None


@pytest.mark.parametrize("flag", ["--raw", "--format=tap", "--only-problems"])
@pytest.mark.parametrize("code", ["echo [1]", echo(WARNING), "echo broken >&2; exit 1"])
def test_wait_prints_and_exits_as_the_foreground_would(dispatcher, jobs, flag, code):
    def seen(done):
        varying = r'"ms":\d+|"log":"\w+"|log: \w+'
        return done.returncode, *(re.sub(varying, "", text) for text in (done.stdout, done.stderr))

    waited = dispatcher.call("wait", jobs.launch("run", flag, "--sh", code))
    assert seen(waited) == seen(dispatcher.call("run", flag, "--sh", code))


def test_wait_takes_a_format(dispatcher, jobs):
    waited = dispatcher.call("wait", jobs.start(answers("a")), "--format", "tap")
    assert waited.stdout == "TAP version 13\nok 1 - a\n1..1\n"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_job_survives_its_shell(dispatcher, number):
    shell = dispatcher.start(
        *["batch", "--background", manifest(dispatcher, held("a"))],
        wrapper=["sh", "-c", f'"$@"; exec sleep {LINGER}', "sh"],
        start_new_session=True,
    )
    job = next_outcome(shell)["job"]
    pid_of(dispatcher, "a")
    os.killpg(shell.pid, number)
    finish(shell)
    release(dispatcher)
    assert column(dispatcher.lines("wait", job), "status") == ["ok"]


def test_stop_cancels_what_has_not_finished(dispatcher, jobs):
    job = jobs.start(counted("a"), held("b"), counted("c"), flags=["-j1"])
    with closing(Watched(pid_of(dispatcher, "b"))) as script:
        assert dispatcher.call("stop", job).returncode == 0
        assert not script.alive()
    assert jobs.states() == {job: "cancelled"}
    assert column(dispatcher.lines("wait", job), "status") == ["ok", "cancelled", "cancelled"]
    assert runs(dispatcher) == ["a", "b"]


def test_stop_cancels_single_tasks_running_or_queued(dispatcher, jobs):
    job = jobs.start(held("a"), counted("b"), counted("c"), flags=["-j1"])
    pid_of(dispatcher, "a")
    assert "other" in refusal(dispatcher.call("stop", job, "other"))
    for task in "ba":
        dispatcher.lines("stop", job, task)
    assert column(dispatcher.lines("wait", job), "status") == ["cancelled", "cancelled", "ok"]
    assert (jobs.states(), runs(dispatcher)) == ({job: "done"}, ["a", "c"])


def test_a_job_whose_owner_died_is_unknown(dispatcher, jobs):
    job = jobs.start(counted("a"), held("b"), counted("c"), flags=["-j1"])
    waiter = dispatcher.start("wait", job)
    with closing(Watched(pid_of(dispatcher, "b"))) as script:
        jobs.kill_owner("b")
        assert script.dies()
    assert column(finish(waiter), "status") == ["ok", "unknown", "cancelled"]
    assert (waiter.returncode, jobs.states()) == (3, {job: "unknown"})


@pytest.mark.parametrize("tasks", [[], [{"timout": 1}]])
def test_a_bad_manifest_is_refused_in_the_foreground(dispatcher, tasks):
    refusal(dispatcher.call("batch", "--background", manifest(dispatcher, *tasks)))
    assert dispatcher.lines("jobs") == []
