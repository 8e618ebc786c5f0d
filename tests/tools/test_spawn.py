"""How spawned tasks are run, bounded and ended."""

import signal

import pytest
from events import LINGER, column, finish, next_outcome, send, until_exists

from .support import ALL_TOOLS, call, calling, result_of, script, shell

SPAWN_ALL = """
import subagent
outcomes = subagent.call_many(("spawn", task) for task in subagent.input)
subagent.result([outcome.get("result", outcome) for outcome in outcomes])
"""


def spawning(*children, **fields):
    return {"code": SPAWN_ALL, "input": children, **fields}


@pytest.mark.parametrize(
    "task, expected",
    [
        (shell("head -n1", id="child", input=[1]), {"id": "child", "status": "ok", "result": [1]}),
        (shell("exit 7"), {"status": "failed", "exit_code": 7}),
        ({"script": "gone.py"}, {"id": "gone", "status": "not_started"}),
        ({"scrpit": "a.py"}, {"status": "not_started"}),
        ({}, {"status": "not_started"}),
    ],
)
def test_the_reply_is_the_childs_outcome(dispatcher, task, expected):
    outcome = call(dispatcher, "spawn", task)
    assert {key: outcome.get(key) for key in expected} == expected


def test_a_child_may_be_a_script_in_the_parents_tmpdir(dispatcher):
    code = r"""
        echo 'echo [1]' >"$TMPDIR/child.sh"
        subagent call spawn "{\"script\": \"$TMPDIR/child.sh\"}"
    """
    assert result_of(result_of(dispatcher.run(ALL_TOOLS, *script("sh", code)))) == [1]


@pytest.mark.parametrize("flags, depth", [(["--max-depth=0"], 0), ([], 1), (["--max-depth=2"], 2)])
def test_depth(dispatcher, flags, depth):
    task = shell("echo [1]")
    for _ in range(depth):
        task = calling(("spawn", task))
    answer = call(dispatcher, "spawn", task, *flags)
    for _ in range(depth):
        [answer] = result_of(answer)
    assert answer["code"] == "denied"
    assert f"--max-depth {depth + 1}" in answer["message"]


def test_16_children_run_at_once_whatever_the_number_of_jobs(dispatcher):
    # None ends before 16 have started, and each says how many it saw running.
    code = """
        touch running/$$ started/$$
        until set -- started/*; [ $# -ge 16 ]; do sleep 0.05; done
        set -- running/*; echo $#; rm running/$$
    """
    for name in ["started", "running"]:
        (dispatcher.cwd / name).mkdir()
    tasks = [spawning(*[shell(code)] * 40)]
    counts = result_of(*dispatcher.batch("-j1", ALL_TOOLS, "--allow-write=.", tasks=tasks))
    assert (len(counts), max(counts)) == (40, 16)


@pytest.mark.parametrize("jobs, descriptors", [(1, 1024), (1, 64), (8, 64), (8, 128)])
def test_nested_spawns_never_deadlock(dispatcher, jobs, descriptors):
    tasks = [spawning(*[spawning(*[shell("echo 1")] * 3)] * 2)] * 8
    wrapper = ["prlimit", f"--nofile={descriptors}"]
    outcomes = dispatcher.batch(
        f"-j{jobs}", ALL_TOOLS, "--max-depth=2", tasks=tasks, wrapper=wrapper
    )
    assert [result_of(outcome) for outcome in outcomes] == [[[1] * 3] * 2] * 8


@pytest.mark.parametrize("ending", ["exit", "parent-killed", "SIGTERM", "SIGKILL"])
def test_descendants_end_with_their_parent(dispatcher, watch, ending):
    sleeper = shell(f"trap '' TERM; echo $$ >grandchild; exec sleep {LINGER}", grace="50ms")
    code = '. "$SUBAGENT_SH"; echo $$ >parent; subagent call spawn "$(subagent input)" &\n'
    process = dispatcher.start("batch", ALL_TOOLS, "--allow-write=.", "--max-depth=2", "-")
    send(process, shell(code + until_exists("go") + "echo [1]", input=spawning(sleeper)))
    parent, grandchild = watch("parent"), watch("grandchild")
    if ending == "SIGKILL":
        process.kill()
        assert grandchild.dies()
        return
    end, status = {
        "exit": (lambda: dispatcher.write("go", ""), "ok"),
        "parent-killed": (parent.kill, "failed"),
        "SIGTERM": (lambda: process.send_signal(signal.SIGTERM), "cancelled"),
    }[ending]
    end()
    assert next_outcome(process)["status"] == status
    assert not grandchild.alive()


def test_children_that_were_waiting_never_start(dispatcher):
    code = """
        for n in range(30): send(n, "spawn", **given)
        while len(os.listdir()) < 16: time.sleep(0.01)
        finish([])
    """
    words = script("raw", code, shell(f": >$$; exec sleep {LINGER}"))
    process = dispatcher.start("run", ALL_TOOLS, "--allow-write=.", *words)
    assert column(finish(process), "status") == ["ok"]
    assert len(list(dispatcher.cwd.iterdir())) == 16
