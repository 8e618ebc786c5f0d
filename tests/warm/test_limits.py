"""Every limit holds for a warm task, counts nothing of its server, and ends with the task."""

from textwrap import dedent

import pytest
from test_limits import BURN, BURNERS, STAY, exceeded, workers
from tools.support import patiently

from .support import IS_WARM, result


@pytest.fixture
def run(slot, mode):
    """A task that is killed takes its server along, so each says for itself that it is warm."""
    started = slot(*mode, "--allow-write=.")

    def run(code, **limits):
        return started.run(f"import os; assert {IS_WARM}\n{dedent(code)}", **limits)

    yield run
    assert result(run("print(1)")) == 1


def test_time(run):
    def attempt(seconds):
        outcome = run(f"print([1]); {STAY}", timeout=seconds)
        assert outcome["status"] == "timeout"
        return outcome.get("partial")

    assert patiently(attempt) == [1]
    assert run(STAY, idle_timeout="100ms")["status"] == "stalled"


def test_grace(run, dispatcher):
    code = """
        import signal, time
        def tidy(*_):
            time.sleep({})
            open("tidied", "w")
            exit()
        signal.signal(signal.SIGTERM, tidy)
        time.sleep(20)
    """
    assert run(code.format(20), timeout="200ms", grace="50ms")["status"] == "timeout"
    assert not (dispatcher.cwd / "tidied").exists()

    def attempt(seconds):
        outcome = run(code.format(0.05), timeout=seconds, grace="20s")
        return outcome if (dispatcher.cwd / "tidied").exists() else None

    assert patiently(attempt)["status"] == "timeout"


def test_memory(run):
    assert exceeded(run(f"held = b'x' * (70 << 20); {STAY}", memory="64M")) == "memory"
    work = "held = b'x' * (20 << 20)"
    assert exceeded(run(workers(4, work, hold=20), memory="64M")) == "memory"
    assert result(run(workers(1, work, hold=0.1), memory="64M")) == [1]


def test_cpu_time(run):
    for burner in ["itself", "exited children", "orphans"]:
        assert exceeded(run(BURN + BURNERS[burner], cpu_time="150ms")) == "cpu_time", burner
    assert result(run("import time; time.sleep(0.2); print(1)", cpu_time="150ms")) == 1


def test_processes(run):
    assert result(run(workers(2, "pass", hold=0.2), processes=3)) == [1]
    assert exceeded(run(workers(3, "pass", hold=20), processes=3)) == "processes"


def test_sizes(run):
    write = "with open('file', 'wb') as file: file.write(bytes({}))\nprint(1)"
    assert result(run(write.format(1024), max_file="1K")) == 1
    assert exceeded(run(write.format(2000), max_file="1K")) == "max_file"
    assert result(run(write.format(2000))) == 1
    assert exceeded(run(f"print('x' * 2000); {STAY}", max_output="1K")) == "max_output"
