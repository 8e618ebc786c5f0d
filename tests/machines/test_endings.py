"""However a batch ends here, its work ends there."""

import os
import signal

import pytest
from events import LINGER, column, finish, next_outcome
from operations.support import CRITICAL, answers, echo, manifest, sh

from .support import brief, counted, held, on, release, runs

STUBBORN = counted(
    "t",
    f"trap '' TERM; setsid sleep {LINGER} & echo $! >child.pid; echo $$ >t.pid; wait",
    grace="50ms",
    timeout=LINGER,
)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_work(dispatcher, fleet, host, number):
    waiting = fleet.add("b")
    tasks = manifest(dispatcher, STUBBORN, counted("next"))
    process = dispatcher.start("batch", *on("a", "b"), "-j1", "--max-hosts=1", tasks)
    work = [host.watch("t"), host.watch("child")]
    process.send_signal(number)
    assert column(finish(process), "status") == ["cancelled"] * 4
    assert process.returncode == 128 + number
    assert not any(each.alive() for each in work)
    assert (runs(host), runs(waiting)) == (["t"], [])


def test_ctrl_c_lets_a_task_clean_up_and_brings_back_its_output(dispatcher, host):
    task = counted("t", f"trap 'echo [1]; exit' TERM; sleep {LINGER} & echo $$ >t.pid; wait")
    words = [*on("a"), "--grace=20s", manifest(dispatcher, task)]
    process = dispatcher.start("batch", *words, start_new_session=True)
    host.watch("t")
    # A terminal signals the whole group, which must not take ssh along.
    os.killpg(process.pid, signal.SIGINT)
    [outcome] = finish(process)
    assert (outcome["status"], outcome["partial"]) == ("cancelled", [1])


def test_ctrl_c_during_a_login(dispatcher, fleet):
    listener = fleet.add_mute("mute")
    process = dispatcher.start("run", *on("mute"), "--sh", "echo {}")
    with listener.accept()[0] as connection, connection.makefile("rb") as said:
        connection.settimeout(listener.gettimeout())
        assert said.readline().startswith(b"SSH-")
        process.send_signal(signal.SIGINT)
        assert column(finish(process), "status") == ["cancelled"]
        assert said.read() == b""


def test_killing_this_side_ends_the_work(dispatcher, host):
    process = dispatcher.start("batch", *on("a"), manifest(dispatcher, STUBBORN))
    work = [host.watch("t"), host.watch("child")]
    process.kill()
    assert all(each.dies() for each in work)


def test_a_cut_connection_ends_that_hosts_work_only(dispatcher, fleet):
    a, b = map(fleet.add, "ab")
    relay = fleet.relay(a)
    tasks = manifest(dispatcher, answers("before"), held("t"), counted("after"))
    process = dispatcher.start("batch", *on("a", "b"), "-j1", tasks)
    lost, spared = a.watch("t"), b.watch("t")
    assert next_outcome(process)["status"] == "ok"
    relay.close()
    running, queued = next_outcome(process), next_outcome(process)
    assert brief([running, queued]) == [("a", "t", "unknown"), ("a", "after", "not_started")]
    assert "connection was lost" in running["error"]
    assert lost.dies() and spared.alive()
    release(b)
    assert column(finish(process), "status") == ["ok"] * 3
    assert (process.returncode, runs(a)) == (3, ["t"])


def test_a_users_master_that_falls_silent_holds_nothing_up(dispatcher, fleet, host):
    relay = fleet.relay(host)
    fleet.name("a", relay.port, "ControlMaster auto", "ControlPath master")
    fleet.log_in("a")
    release(fleet.add("b"))
    words = [*on("a", "b"), "--max-hosts=1", manifest(dispatcher, held("t"))]
    process = dispatcher.start("batch", *words)
    host.watch("t")
    relay.fall_silent()
    assert brief(finish(process)) == [("a", "t", "unknown"), ("b", "t", "ok")]


def test_killing_the_far_side_gives_unknown(dispatcher, host):
    host.write(".bashrc", "echo $$ >far.pid")
    process = dispatcher.start("batch", *on("a"), manifest(dispatcher, STUBBORN))
    work = [host.watch("t"), host.watch("child")]
    host.watch("far").kill()
    assert column(finish(process), "status") == ["unknown"]
    assert all(each.dies() for each in work)


def test_an_outcome_that_noise_has_spoilt_is_unknown(dispatcher, host):
    host.write("bin/dispatcher", f"#!/bin/sh\n{host.binary} remote | sed -u s/Ended/noise/\n")
    assert dispatcher.run(*on("a"), "--sh", "echo {}")["status"] == "unknown"


def status_between_neighbours(dispatcher, host, task):
    """Runs `task` while an earlier task runs and a later one waits. Both of those must succeed."""
    tasks = manifest(dispatcher, held("earlier"), task, answers("later"))
    process = dispatcher.start("batch", *on("a"), "-j2", "--unordered", "--timeout=55", tasks)
    outcomes = [next_outcome(process)]
    while outcomes[-1]["id"] != "later":
        outcomes.append(next_outcome(process))
    release(host)
    statuses = {outcome["id"]: outcome["status"] for outcome in outcomes + finish(process)}
    assert (statuses["earlier"], statuses["later"]) == ("ok", "ok")
    return statuses[task["id"]]


def edit_far_stdin(host, command):
    """Applies a sed command to each line for the far side that holds MARK."""
    sed = f"sed -u -e '/MARK/w edited' -e '/MARK/{command}'"
    host.write("bin/dispatcher", f"#!/bin/sh\n{sed} | {host.binary} remote\n")


def test_a_junk_line_to_the_far_side_cancels_nothing(dispatcher, host):
    edit_far_stdin(host, "i junk")
    assert status_between_neighbours(dispatcher, host, sh("t", "echo {} # MARK")) == "ok"
    assert "MARK" in (host.home / "edited").read_text()


def test_a_task_that_the_far_side_cannot_read_cancels_no_other(dispatcher, host):
    edit_far_stdin(host, 's/"MARK"/{}/')
    task = sh("t", "echo {}", args=["MARK"])
    assert status_between_neighbours(dispatcher, host, task) in ("not_started", "unknown")


def test_a_task_that_is_too_large_for_the_far_side_cancels_no_other(dispatcher, host):
    # Each is within its own limit here. Together they pass the 64 MiB of a line there.
    dispatcher.write("large.sh", b"echo {} #" + b"x" * (15 << 20))
    task = {"id": "t", "script": "large.sh", "input": "x" * (50 << 20)}
    assert status_between_neighbours(dispatcher, host, task) in ("not_started", "unknown")


def test_fail_fast_reaches_other_hosts(dispatcher, fleet):
    a, b = map(fleet.add, "ab")
    task = held("t")
    task["code"] += f"; {echo(CRITICAL)}"
    process = dispatcher.start("batch", *on("a", "b"), "--fail-fast", manifest(dispatcher, task))
    work = a.watch("t")
    b.watch("t")
    release(b)
    outcomes = finish(process)
    assert brief(outcomes) == [("a", "t", "cancelled"), ("b", "t", "ok")]
    assert (process.returncode, work.alive()) == (2, False)
    assert outcomes[0]["error"].endswith("b: t")


def test_a_deadline_ends_tasks_and_logins(dispatcher, fleet, host):
    fleet.add_mute("mute")
    tasks = [sh("t", f"sleep {LINGER}")]
    outcomes = dispatcher.batch(*on("a", "mute"), "--deadline=1s", tasks=tasks)
    assert brief(outcomes) == [("a", "t", "cancelled"), ("mute", "t", "cancelled")]
    assert all("deadline" in outcome["error"] for outcome in outcomes)
