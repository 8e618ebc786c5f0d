"""Nothing outlives its task: no process, and no temporary file."""

import signal
from pathlib import Path

import pytest
from events import (
    LINGER,
    children,
    column,
    finish,
    next_outcome,
    read_line,
    send,
    until_exists,
)
from harness import PATIENCE, wait_for

STRAY = f"""sh -c 'trap "" HUP INT TERM; echo $$ > $0; exec sleep {LINGER}'"""
ESCAPES = {
    "background": f"{STRAY} background &",
    "group": f"set -m; {STRAY} group & set +m",
    "setsid": f"setsid {STRAY} setsid &",
    "daemon": f"(setsid env -i {STRAY} daemon <&- >&- 2>&- &)",
}
FAMILY = "\n".join(
    [
        'echo "$TMPDIR" > tmpdir; echo data > "$TMPDIR/litter"',
        *ESCAPES.values(),
        "echo [1]; echo $$ > first",
        until_exists("release"),
    ]
)
QUICK = {"script": "echo", "args": ["1"]}
# A shell starts its background jobs, which these tests may be, with SIGINT ignored.
DEFAULT_SIGNALS = ["env", "--default-signal"]


@pytest.fixture(autouse=True)
def temporary(dispatcher, tmp_path_factory):
    path = tmp_path_factory.mktemp("temporary")
    dispatcher.env["TMPDIR"] = str(path)
    return path


@pytest.fixture(params=[[], ["--no-sandbox"]], ids=["sandboxed", "unsandboxed"])
def flags(request):
    return ["--allow-write", ".", "--grace", "100ms", *request.param]


@pytest.fixture
def family(dispatcher, watch):
    """Writes family.sh, and gives a function that waits until all its processes are alive."""
    dispatcher.write("family.sh", FAMILY)
    names = ["first", *ESCAPES]
    return lambda: {name: watch(int(read_line(dispatcher.cwd / name))) for name in names}


def alive(processes):
    return [name for name, process in processes.items() if process.alive()]


def never_die(processes):
    return [name for name, process in processes.items() if not process.dies()]


@pytest.mark.parametrize(
    "ending, limits, status",
    [
        ("", {}, "ok"),
        ("exit 1", {}, "failed"),
        ("kill -KILL $$", {}, "failed"),
        ("seq 9999; sleep 20", {"max_output": "1K"}, "limit"),
    ],
)
def test_the_tree_is_dead_before_the_outcome(dispatcher, family, flags, ending, limits, status):
    dispatcher.write("family.sh", FAMILY + ending)
    process = dispatcher.start("batch", *flags, "-")
    send(process, {"script": "family.sh", **limits})
    tree = family()
    dispatcher.write("release", "")
    assert next_outcome(process)["status"] == status
    assert alive(tree) == []


def test_a_timeout_kills_the_tree(dispatcher, family):
    process = dispatcher.start(
        "run", "--allow-write", ".", "--timeout", "2s", "--grace", "100ms", "family.sh"
    )
    tree = family()
    assert column(finish(process), "status") == ["timeout"]
    assert alive(tree) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_all_that_is_unfinished(dispatcher, family, flags, temporary, number):
    dispatcher.write("quick.sh", "echo 1")
    dispatcher.write("queued.sh", "echo 1 > started")
    scripts = ["quick.sh", "family.sh", "queued.sh", "queued.sh"]
    process = dispatcher.start("batch", "-j", 1, *flags, *scripts, wrapper=DEFAULT_SIGNALS)
    tree = family()
    process.send_signal(number)
    outcomes = finish(process)
    assert column(outcomes, "status") == ["ok", "cancelled", "cancelled", "cancelled"]
    assert outcomes[1]["partial"] == [1]
    assert process.returncode == 128 + number
    assert alive(tree) == []
    assert not (dispatcher.cwd / "started").exists()
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("words", [["run", "--stdin", "family.sh"], ["batch", "family.sh", "-"]])
def test_a_signal_does_not_wait_for_stdin_to_close(dispatcher, family, flags, words):
    process = dispatcher.start(words[0], *flags, *words[1:])
    tree = family()
    process.terminate()
    assert process.wait(PATIENCE / 4) == 128 + signal.SIGTERM
    assert column(finish(process), "status") == ["cancelled"]
    assert alive(tree) == []


def test_nohup_is_respected(dispatcher, family):
    process = dispatcher.start("run", "--allow-write", ".", "family.sh", wrapper=["nohup"])
    family()
    process.send_signal(signal.SIGHUP)
    dispatcher.write("release", "")
    assert column(finish(process), "status") == ["ok"]


def test_a_closed_output_pipe_ends_the_batch(dispatcher, family, flags, temporary):
    process = dispatcher.start("batch", "--unordered", *flags, "-")
    send(process, {"script": "family.sh"})
    tree = family()
    process.stdout.close()
    send(process, QUICK)
    assert process.wait(PATIENCE / 4) != 0
    assert process.stderr.read() == ""
    assert alive(tree) == []
    assert list(temporary.iterdir()) == []


def test_a_killed_dispatcher_leaves_nothing(dispatcher, family, flags, watch, temporary):
    process = dispatcher.start("run", *flags, "family.sh")
    tree = family()
    [runner] = map(watch, children(process.pid))
    process.kill()
    assert never_die({**tree, "runner": runner}) == []
    assert list(temporary.rglob("litter")) == []


def test_a_killed_busy_runner_costs_only_its_task(dispatcher, family, flags, watch, temporary):
    process = dispatcher.start("batch", "-j", 2, *flags, "-")
    send(process, {"script": "family.sh"})
    tree = family()
    [runner] = map(watch, children(process.pid))
    bystander = f"echo $$ > bystander; {until_exists('proceed')} echo 1"
    send(process, {"language": "sh", "code": bystander}, QUICK, QUICK)
    read_line(dispatcher.cwd / "bystander")
    runner.kill()
    lost = next_outcome(process)
    assert lost["status"] in ("failed", "unknown")
    assert "runner" in lost["error"]
    assert never_die(tree) == []
    dispatcher.write("proceed", "")
    assert column(finish(process), "status") == ["ok"] * 3
    assert list(temporary.iterdir()) == []


def test_a_killed_idle_runner_costs_nothing(dispatcher, watch):
    process = dispatcher.start("batch", "-j", 1, "-")
    send(process, QUICK)
    assert next_outcome(process)["status"] == "ok"
    [runner] = map(watch, children(process.pid))
    runner.kill()
    assert runner.dies()
    send(process, QUICK, QUICK)
    assert column(finish(process), "status") == ["ok", "ok"]


def test_runners_end_with_the_dispatcher(dispatcher, watch):
    process = dispatcher.start("batch", "-")
    send(process, QUICK)
    next_outcome(process)
    [runner] = map(watch, children(process.pid))
    assert finish(process) == []
    assert runner.dies()


def test_the_next_run_clears_what_a_double_kill_left(dispatcher, watch, temporary):
    code = f'echo data > "$TMPDIR/litter"; sleep {LINGER} & echo $! > child; wait'
    process = dispatcher.start("run", "--allow-write", ".", "--sh", code)
    child = watch(int(read_line(dispatcher.cwd / "child")))
    [runner] = map(watch, children(process.pid))
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: "State:\tT" in Path(f"/proc/{process.pid}/status").read_text())
    runner.kill()
    assert child.dies()
    process.kill()
    process.wait()
    assert list(temporary.rglob("litter"))
    assert dispatcher.run("echo", 1)["status"] == "ok"
    assert list(temporary.iterdir()) == []


def test_another_run_leaves_a_live_tmpdir_alone(dispatcher, family):
    process = dispatcher.start("run", "--allow-write", ".", "family.sh")
    family()
    assert dispatcher.run("echo", 1)["status"] == "ok"
    assert Path(read_line(dispatcher.cwd / "tmpdir"), "litter").exists()
    dispatcher.write("release", "")
    assert column(finish(process), "status") == ["ok"]


@pytest.mark.parametrize(
    "litter",
    [
        "touch file .hidden; mkfifo pipe",
        "mkdir -p a/b; touch a/b/file; chmod 0 a/b a",
        "mkdir -p $(printf 'deep/%.0s' $(seq 100))",
        'ln -s "$OLDPWD/kept" link',
        "touch file; chmod 500 .",
    ],
    ids=["files", "locked", "deep", "link", "read-only"],
)
def test_each_task_finds_an_empty_tmpdir(dispatcher, flags, temporary, litter):
    kept = dispatcher.write("kept/file", "")
    code = f'set -e; cd "$TMPDIR"; found=$(ls -A); touch new; {litter}; echo "\\"$found\\""'
    outcomes = dispatcher.batch("-j", 1, *flags, tasks=[{"language": "sh", "code": code}] * 2)
    assert column(outcomes, "result") == ["", ""]
    assert list(temporary.iterdir()) == []
    assert kept.exists()
