"""Servers are few, end when they should, and cost at most one task when they die."""

import fcntl
import os
import signal

import pytest
from events import LINGER, finish, next_outcome, read_line, send
from harness import wait_for

from .support import IS_WARM, STEADY_RULES, Slot, children, result, servers_of

FAMILY = f"""
import os, time
def report(name):
    with open(name, "w") as file:
        print(os.getpid(), file=file)
for name in ["child", "daemon"]:
    if os.fork() == 0:
        if name == "daemon":
            os.setsid()
            os.fork() and os._exit(0)
        os.closerange(0, 3)
        report(name)
        time.sleep({LINGER})
        os._exit(0)
with open("runs", "a") as file:
    file.write("run")
report("first")
for _ in range({LINGER} * 100):
    if os.path.exists("release"):
        break
    time.sleep(0.01)
print([1])
"""


@pytest.fixture
def idle(slot, mode, watch):
    """A slot, and its runner, server and waiting fork."""
    started = slot(*mode, "--allow-write=.", "--grace=100ms")
    started.warm("pass")
    return started, dict(zip(["runner", "server", "fork"], map(watch, started.family())))


@pytest.fixture
def busy(idle, dispatcher, watch):
    """The same, once that fork has become a task with descendants."""
    slot, processes = idle
    fork = slot.family()[2]
    slot.send(FAMILY)
    assert int(read_line(dispatcher.cwd / "first")) == fork
    strays = {name: watch(read_line(dispatcher.cwd / name)) for name in ["child", "daemon"]}
    return slot, {**processes, **strays}


def alive(processes):
    return [name for name, process in processes.items() if process.alive()]


def never_die(processes):
    return [name for name, process in processes.items() if not process.dies()]


def test_orphans_are_dead_before_the_outcome(busy, dispatcher):
    slot, processes = busy
    dispatcher.write("release", "")
    assert result(slot.outcome()) == [1]
    assert alive(processes) == ["runner", "server"]


def test_nothing_outlives_the_batch(idle):
    slot, processes = idle
    assert finish(slot.process) == []
    assert alive(processes) == []


def test_a_signal_cancels_a_warm_task(busy):
    slot, processes = busy
    slot.process.send_signal(signal.SIGTERM)
    assert slot.outcome()["status"] == "cancelled"
    assert finish(slot.process) == []
    assert alive(processes) == []


@pytest.mark.parametrize("state", ["idle", "busy"])
def test_a_killed_dispatcher_leaves_nothing(request, mode, state):
    slot, processes = request.getfixturevalue(state)
    slot.process.kill()
    assert never_die(processes) == []


@pytest.mark.parametrize("victim", ["runner", "server", "fork"])
def test_a_death_between_tasks_costs_nothing(idle, victim):
    slot, processes = idle
    processes[victim].kill()
    assert processes["fork"].dies()
    assert [result(slot.run("print(1)")) for _ in range(3)] == [1] * 3
    assert slot.was_warm
    assert finish(slot.process) == []
    assert alive(processes) == []


def test_a_fork_that_has_only_just_begun_dies_with_its_server(slot, dispatcher, site, watch):
    gate = dispatcher.write("gate", "")
    stall = f"lambda: fcntl.flock(open({str(gate)!r}), fcntl.LOCK_SH)"
    (site / "stall.py").write_text(f"import fcntl, os; os.register_at_fork(after_in_child={stall})")
    (site / "start.pth").write_text("import stall")
    started = slot("--no-sandbox")
    started.warm("pass")
    waiting = started.family()[2]
    wait_for(lambda: os.getpgid(waiting) == waiting)
    with gate.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        started.warm("pass")
        server, fork = map(watch, started.family()[1:])
        server.kill()
        assert server.dies()
    assert fork.dies()
    assert result(started.run("print(1)")) == 1


@pytest.mark.parametrize("victim", ["runner", "server"])
def test_a_death_during_a_task_costs_only_that_task(busy, dispatcher, victim):
    slot, processes = busy
    processes[victim].kill()
    assert slot.outcome()["status"] in ("failed", "unknown")
    del processes["runner"]
    assert never_die(processes) == []
    assert (dispatcher.cwd / "runs").read_text() == "run"
    assert result(slot.run("print(1)")) == 1


def test_a_stopped_server_does_not_hold_up_a_timeout(slot):
    started = slot("--no-sandbox", "--grace=50ms")
    code = "import os, signal, time; os.kill(os.getppid(), signal.SIGSTOP); time.sleep(20)"
    started.warm("pass")
    assert started.run(code, timeout="300ms")["status"] == "timeout"
    assert result(started.run("print(1)")) == 1


def test_an_idle_server_expires(slot, watch):
    started = slot(env={"DISPATCHER_KEEP_WARM": "2s"})
    started.warm("pass")
    runner, server, fork = map(watch, started.family())
    assert never_die({"server": server, "fork": fork}) == []
    assert runner.alive()
    assert result(started.run("print(1)")) == 1


def test_a_server_does_not_expire_under_its_task(slot):
    code = f"import os, time; time.sleep(0.4); print({IS_WARM})"
    assert result(slot(env={"DISPATCHER_KEEP_WARM": "100ms"}).run(code)) == 1


def test_a_runner_keeps_two_servers(dispatcher):
    slot, counts = Slot(dispatcher), []
    for kind in range(4):
        slot.warm_up(env=[f"KIND={kind}"]).warm("pass", env=[f"KIND={kind}"])
        counts.append(len(children(*children(slot.process.pid))))
    assert counts == [1, 2, 2, 2]


def test_three_kinds_in_rotation_do_not_evict_each_other(dispatcher):
    slot, servers = Slot(dispatcher), []
    for number in range(21):
        slot.run("pass", env=[f"KIND={number % 3}"])
        servers.append(set(slot.servers()))
    assert len(servers[-1]) == 2 and servers[-9:] == [servers[-1]] * 9


def test_only_32_runners_keep_servers(dispatcher):
    count, ended = 34, 0
    process = dispatcher.start("batch", "-j", count, STEADY_RULES, "--allow-write=.", "-")
    # No task of a round ends before all have started, so each slot gets one.
    hold = "import fcntl; open('started', 'a').write('.'); fcntl.flock(open('gate'), fcntl.LOCK_SH)"
    shell = {"language": "sh", "code": "printf . >>started; flock -s gate true"}
    started, gate = dispatcher.write("started", ""), dispatcher.write("gate", "")
    for task in [shell, {"code": hold}, {"code": hold}]:
        with gate.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            send(process, *[task] * count)
            ended += count
            wait_for(lambda ended=ended: started.stat().st_size == ended)
        assert {next_outcome(process)["status"] for _ in range(count)} == {"no_result"}
    # A server that is slow to start is given up, so on a busy machine there can be fewer.
    assert 0 < len(servers_of(process.pid)) <= 32
