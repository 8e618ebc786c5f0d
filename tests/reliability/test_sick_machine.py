"""Checks matter most when the machine that they run on is in trouble."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from events import children, column, finish, read_line, send, until_exists
from harness import PATIENCE, parse, wait_for
from operations.support import answers, parent, refusal, sh

from .support import after_mounting, is_stopped

USES_EVERYTHING = {
    "code": "import subagent, tempfile\n"
    "with tempfile.TemporaryFile() as file: file.write(b'x'); subagent.result(1)"
}
SMALL_TMP = "mkdir small; mount -t tmpfs -o size=4M,nr_inodes=200 none small; TMPDIR=$PWD/small"
FILLERS = {
    "blocks": "cat /dev/zero >small/filler 2>&- || true",
    "inodes": "seq -f small/%g 200 | xargs touch 2>&- || true",
    "read-only": "mount -o remount,ro small",
}


@pytest.mark.parametrize("fill", FILLERS.values(), ids=FILLERS)
def test_checks_run_when_the_temporary_directory_is_full(dispatcher, fill):
    wrapper = after_mounting(f"{SMALL_TMP}; export TMPDIR; {fill}")
    assert column(dispatcher.batch(tasks=[USES_EVERYTHING], wrapper=wrapper), "result") == [1]


def test_a_server_leaves_a_disk_that_fills_and_returns_when_it_has_room(dispatcher, serve):
    server = serve(wrapper=after_mounting(f"{SMALL_TMP}; export TMPDIR"))
    where = lambda: server.run(language="sh", code='echo "[\\"$TMPDIR\\"]"')["result"][0]
    assert "/small/" in where()
    filler = Path(f"/proc/{server.process.pid}/cwd/small/filler")
    with pytest.raises(OSError):
        filler.write_bytes(bytes(5 << 20))
    assert where().startswith("/dev/shm/")
    assert server.run(**USES_EVERYTHING)["result"] == 1
    filler.unlink()
    wait_for(lambda: "/small/" in where())


@pytest.mark.parametrize("victims", ["*", "*/lib", "*/lib/subagent.py", "*/*/tmp", "*/[0-9]*", "."])
def test_a_server_recovers_from_a_cleaner(dispatcher, serve, tmp_path_factory, victims):
    temporary = tmp_path_factory.mktemp("tmp")
    server = serve(env={"TMPDIR": str(temporary)})
    assert [server.run(**USES_EVERYTHING)["result"] for _ in range(4)] == [1] * 4
    paths = [temporary] if victims == "." else list(temporary.glob(victims))
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert [server.run(**USES_EVERYTHING).get("result") for _ in range(4)] == [1] * 4
    server.finish()
    assert list(temporary.glob("*")) == []


def test_a_server_recovers_from_the_loss_of_its_state(dispatcher, serve):
    server = serve()
    failing = sh("a", "echo why >&2; exit 1")
    server.run(**failing)
    shutil.rmtree(dispatcher.state)
    assert "why" in dispatcher.call("logs", server.run(**failing)["log"]).stdout
    job = server.run(**answers("a"), background=True)["job"]
    assert column(dispatcher.lines("wait", job), "status") == ["ok"]


@pytest.mark.parametrize("damage", ["header", "pages"])
def test_a_corrupt_state_says_what_to_do(dispatcher, damage):
    dispatcher.run("--sh", "exit 1")
    file = dispatcher.state / "state.db"
    kept = file.read_bytes()[: 100 if damage == "pages" else 0]
    damaged = kept.ljust(file.stat().st_size, b"x")
    file.write_bytes(damaged)
    advice = f"move {file}* away"
    assert advice in refusal(dispatcher.call("jobs"))
    assert advice in refusal(dispatcher.call("batch", "--resume=name", "true"))
    outcome = dispatcher.run("--sh", "exit 1")
    assert (outcome["status"], advice in outcome["hint"]) == ("failed", True)
    assert file.read_bytes() == damaged
    for path in dispatcher.state.glob("state.db*"):
        path.unlink()
    assert "log" in dispatcher.run("--sh", "exit 1")


@pytest.mark.parametrize("limit", [0, 1000, 20_000])
def test_a_tight_limit_on_file_size_gives_outcomes(dispatcher, limit):
    tasks = [{"script": "echo", "args": ["1"]}, {"script": "false"}, USES_EVERYTHING]
    outcomes = dispatcher.batch(tasks=tasks, wrapper=["prlimit", f"--fsize={limit}"])
    assert column(outcomes, "status")[:2] == ["ok", "failed"]
    last = outcomes[2]
    assert last.get("result") == 1 or "too large" in last["error"] or "ulimit -f" in last["hint"]


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 6, 9, 14])
def test_a_tight_limit_on_processes_gives_outcomes(dispatcher, binary, limit):
    # The limit binds neither root nor a namespace's root, and counts all of a user's processes.
    if os.geteuid() == 0:
        uid = 60_000 + limit
        alone = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    else:
        alone = ["unshare", "--map-current-user"]
    with tempfile.TemporaryDirectory(dir="/tmp") as public:
        os.chmod(public, 0o777)
        dispatcher.binary = shutil.copy(binary, public)
        Path(public, "targets").write_text("\n".join(map(str, range(40))))
        done = dispatcher.call(
            *["batch", "/bin/echo", "--each=targets"],
            wrapper=[*alone, "prlimit", f"--nproc={limit}"],
            cwd=public,
            env={"HOME": public, "DISPATCHER_STATE_DIR": public},
        )
    outcomes = parse(done.stdout)
    assert (done.stderr, len(outcomes)) == ("", 40)
    for outcome in outcomes:
        assert outcome["status"] == "ok" or re.search("unavailable|ulimit -u", outcome["error"])


def started(dispatcher, *flags, code, **options):
    """A batch of one shell task, and the pid of that task once it runs."""
    process = dispatcher.start("batch", "--allow-write=.", *flags, "-", **options)
    send(process, sh("a", f"echo $$ >pid; {code}"))
    return process, int(read_line(dispatcher.cwd / "pid"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_that_the_caller_had_blocked_is_heard(dispatcher, number):
    block = lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    process, _ = started(dispatcher, code="sleep 20; echo 1", preexec_fn=block)
    process.send_signal(number)
    assert (column(finish(process), "status"), process.returncode) == (["cancelled"], 128 + number)


def test_a_stopped_runner_still_times_its_task_out(dispatcher):
    process, task = started(dispatcher, "--timeout=1s", code="sleep 8; echo 1")
    os.kill(parent(task), signal.SIGSTOP)
    assert column(finish(process), "status") == ["timeout"]


def test_a_runner_that_was_stopped_while_idle_runs_the_next_task(serve):
    server = serve()
    for _ in range(2):
        assert [server.run(code="print(1)")["result"] for _ in range(3)] == [1] * 3
        [runner] = children(server.process.pid)
        os.kill(runner, signal.SIGSTOP)
    assert server.finish() == []


def paused_by_ctrl_z(dispatcher, *flags):
    """As `started`, but it also gives the pid of a child in another session."""
    code = f"setsid sleep 20 >&- 2>&- & echo $! >child; {until_exists('go')}seq 300000; echo [1]"
    process, task = started(dispatcher, *flags, code=code, process_group=0)
    pids = [process.pid, task, int(read_line(dispatcher.cwd / "child"))]
    process.send_signal(signal.SIGTSTP)
    wait_for(lambda: all(map(is_stopped, pids)))
    return process, pids[1:]


def test_ctrl_z_pauses_the_tasks_and_their_clocks(dispatcher):
    clocks = ["--timeout=3s", "--idle-timeout=3s", "--deadline=3s"]
    process, _ = paused_by_ctrl_z(dispatcher, *clocks)
    dispatcher.write("go", "")
    assert signal.sigtimedwait([], 3.5) is None
    process.send_signal(signal.SIGCONT)
    [outcome] = finish(process)
    assert (outcome.get("result"), outcome["ms"] < 3000) == ([1], True)


def test_the_timeout_goes_on_after_a_pause(dispatcher):
    process, _ = paused_by_ctrl_z(dispatcher, "--timeout=2s")
    process.send_signal(signal.SIGCONT)
    assert column(finish(process), "status") == ["timeout"]


def test_paused_tasks_die_with_their_dispatcher(dispatcher, watch):
    process, pids = paused_by_ctrl_z(dispatcher)
    tasks = list(map(watch, pids))
    process.kill()
    process.wait(PATIENCE)
    assert all(task.dies() for task in tasks)
