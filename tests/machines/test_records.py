"""Hosts in resumed batches, background jobs and reports."""

from xml.etree import ElementTree

import pytest
from events import column, finish, next_outcome
from operations.readers import gauges
from operations.support import answers, manifest

from .support import brief, counted, held, on, release, runs


def test_resume_tells_hosts_apart(dispatcher, fleet):
    a, b = map(fleet.add, "ab")
    a.write("well", "")
    tasks = manifest(dispatcher, counted("t", "[ -e well ] && echo {}"))
    words = [*on("a", "b"), "--resume=r", tasks]
    assert column(dispatcher.batch(*words), "status") == ["ok", "failed"]
    b.write("well", "")
    again = dispatcher.batch(*words)
    assert brief(again) == [("a", "t", "ok"), ("b", "t", "ok")]
    assert column(again, "resumed") == [True, None]
    assert (a.logins(), runs(a), runs(b)) == (1, ["t"], ["t", "t"])


def test_resume_runs_an_edited_script_again(dispatcher, host):
    for number in [1, 2]:
        dispatcher.write("t.sh", f"echo [{number}]")
        assert column(dispatcher.batch(*on("a"), "--resume=r", "t.sh"), "result") == [[number]]


@pytest.mark.parametrize("loss", ["connection", "dispatcher"])
def test_resume_repeats_a_lost_task_only_on_request(dispatcher, fleet, host, loss):
    relay = fleet.relay(host)
    words = [*on("a"), "--resume=r", "-j1", manifest(dispatcher, held("t"), counted("queued"))]
    process = dispatcher.start("batch", *words)
    work = host.watch("t")
    relay.close() if loss == "connection" else process.kill()
    finish(process)
    assert work.dies()
    release(host)
    fleet.name("a", host.port)
    assert brief(dispatcher.batch(*words)) == [("a", "t", "unknown"), ("a", "queued", "ok")]
    assert column(dispatcher.batch(*words, "--retry-unknown"), "status") == ["ok", "ok"]
    assert runs(host) == ["t", "queued", "t"]


def test_resume_runs_what_only_waited_for_a_connection(dispatcher, fleet):
    a, b = map(fleet.add, "ab")
    tasks = manifest(dispatcher, answers("first"), answers("second"), held("t"))
    words = [*on("a", "b"), "--resume=r", "--max-hosts=1", tasks]
    process = dispatcher.start("batch", *words)
    next_outcome(process), next_outcome(process)
    work = a.watch("t")
    process.kill()
    assert work.dies() and b.logins() == 0
    release(a, b)
    assert column(dispatcher.batch(*words), "status") == ["ok", "ok", "unknown"] + ["ok"] * 3


def test_a_background_job_runs_on_hosts(dispatcher, fleet, jobs):
    a, b = map(fleet.add, "ab")
    job = jobs.start(held("t"), held("stopped"), flags=on("a", "b"))
    stopped = [a.watch("stopped"), b.watch("stopped")]
    assert dispatcher.call("stop", job, "stopped").returncode == 0
    assert all(each.dies() for each in stopped)
    release(a, b)
    endings = [("t", "ok"), ("stopped", "cancelled")]
    assert brief(dispatcher.lines("wait", job)) == [(h, *end) for h in "ab" for end in endings]


def test_stopping_a_job_ends_its_remote_work(dispatcher, host, jobs):
    job = jobs.start(held("t"), flags=on("a"))
    work = host.watch("t")
    dispatcher.call("stop", job)
    assert not work.alive()
    assert brief(dispatcher.lines("wait", job)) == [("a", "t", "cancelled")]


@pytest.mark.parametrize("saved", [False, True])
def test_reports_name_the_host(dispatcher, fleet, host, saved):
    fleet.add_unreachable("down")
    words = ["batch", *on("a", "down"), manifest(dispatcher, answers("t"))]
    if saved:
        words = ["report", dispatcher.write("saved", dispatcher.call(*words).stdout)]
    done = dispatcher.call(*words, "--format=table", "--output=prometheus=p", "--output=junit=j")
    rows = [row.split()[:3] for row in done.stdout.splitlines()[:2]]
    assert (done.returncode, rows) == (3, [["ok", "a:", "t"], ["unknown", "down:", "t"]])
    found = gauges((dispatcher.cwd / "p").read_text())
    assert (found["healthy", "t", "a"], found["healthy", "t", "down"]) == (1, 0)
    cases = ElementTree.parse(dispatcher.cwd / "j").iter("testcase")
    assert [case.get("name") for case in cases] == ["a: t", "down: t"]


def test_raw_prints_the_bare_result(dispatcher, host):
    assert dispatcher.call("run", *on("a"), "--raw", "--sh", "echo [1]").stdout == "[1]\n"


def test_shares_divide_hosts_and_tasks_together(dispatcher, fleet):
    fleet.add("a"), fleet.add("b")
    words = ["batch", *on("a", "b"), manifest(dispatcher, *map(answers, "xyz"))]
    shares = "".join(dispatcher.call(*words, f"--shard={n}/2").stdout for n in [1, 2])
    joined = dispatcher.lines("report", stdin=shares)
    assert sorted(brief(joined)) == [(host, name, "ok") for host in "ab" for name in "xyz"]
