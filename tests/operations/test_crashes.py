"""SIGKILL at 100 random moments of resumable batches, and many dispatchers at once."""

import random
import shutil
import signal
import time
from collections import Counter

import pytest
from events import column, finish, next_outcome, send
from harness import PATIENCE, parse

from .support import answers, counted, manifest, runs, sh, sql

SEEDS, KILLS, NEW_TASKS = 20, 5, 10


def integrity(dispatcher, copy):
    """Of a copy, so that recovering the original is left to the next dispatcher."""
    copy.mkdir()
    for path in dispatcher.state.glob("state.db*"):
        shutil.copy(path, copy)
    return sql(copy, "PRAGMA integrity_check")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_outcome_is_lost_and_no_task_repeated(dispatcher, seed):
    chance = random.Random(seed)
    tasks, printed = [], []
    for kill in range(KILLS):
        known = len(tasks)
        tasks += [counted(f"t{known + n}", "echo [$$]") for n in range(NEW_TASKS)]
        process = dispatcher.start("batch", "--resume=r", "-j3", "-")
        send(process, *tasks)
        # A third of the kills come during start-up, while the file is created or recovered.
        awaited = 0 if chance.random() < 1 / 3 else known + chance.randint(1, NEW_TASKS // 2)
        printed += [next_outcome(process) for _ in range(awaited)]
        time.sleep(chance.uniform(0, 0.004 if awaited else 0.015))
        process.kill()
        rest, complaint = process.communicate(timeout=PATIENCE)
        assert (process.returncode, complaint) == (-signal.SIGKILL, "")
        printed += parse(rest.rpartition("\n")[0])
        assert integrity(dispatcher, dispatcher.cwd / f"copy-{kill}") == [("ok",)]

    final = {outcome["id"]: outcome for outcome in dispatcher.batch("--resume=r", tasks=tasks)}
    assert list(final) == column(tasks, "id")
    for outcome in printed:
        kept = final[outcome["id"]]
        assert (kept["status"], kept.get("result")) == (outcome["status"], outcome.get("result"))
    unknown = {name for name, outcome in final.items() if outcome["status"] == "unknown"}
    before = Counter(runs(dispatcher))
    assert set(before.values()) == {1}
    assert set(before) | unknown == set(final)

    retried = dispatcher.batch("--resume=r", "--retry-unknown", tasks=tasks)
    assert set(column(retried, "status")) == {"ok"}
    assert Counter(runs(dispatcher)) - before == Counter(unknown)


def test_twenty_dispatchers_share_a_new_state(dispatcher):
    tasks = [answers(f"a{n}") for n in range(5)] + [sh(f"b{n}", "exit 1") for n in range(5)]
    path = manifest(dispatcher, *tasks)
    # Each waits at a line of stdin, so that all create the file together.
    gate = ["sh", "-c", 'read -r _; exec "$@"', "sh"]
    modes = [[f"--resume=r{n}", *["--background"] * (n % 2)] for n in range(20)]
    processes = [dispatcher.start("batch", path, "-j2", *mode, wrapper=gate) for mode in modes]
    for process in processes:
        send(process, "go")
    logs = set()
    for outcomes in map(finish, processes):
        if "job" in outcomes[0]:
            outcomes = dispatcher.lines("wait", outcomes[0]["job"])
        assert column(outcomes, "status") == ["ok"] * 5 + ["failed"] * 5
        logs.update(outcome["log"] for outcome in outcomes[5:])
    assert len(logs) == 100
    assert column(dispatcher.lines("jobs"), "state") == ["done"] * 10
    assert sql(dispatcher.state, "PRAGMA integrity_check") == [("ok",)]
