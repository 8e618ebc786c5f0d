"""Workloads of tool calls from a script."""

from __future__ import annotations

from pathlib import Path

from contenders import helper, self_timed
from measure import Workload


def write_timed(path: Path, steps: str, count: int) -> None:
    """Write a script that prints the mean time of the `step()` that `steps` defines."""
    path.write_text(TIMED.format(steps=steps, count=count))


def call(binary: str, directory: Path) -> Workload:
    count = 10_000
    (directory / "small.txt").write_text("one line\n")
    write_timed(directory / "call.py", READ_FILE, count)
    write_timed(directory / "echo.py", ECHO, count)
    grants = ["--allow-tool", "read_file", "--max-calls", str(count + 1)]
    return Workload(
        "one call from Python, as the mean of 10,000 in a row",
        unit="µs",
        ours=self_timed("read_file", [binary, "run", *grants, "call.py"], prints_outcomes=True),
        peers=[self_timed("JSON echo through cat", ["python3", "echo.py"])],
    )


def overlap(binary: str, directory: Path) -> Workload:
    write_timed(directory / "many.py", PAUSES.format(calls=100), 1)
    write_timed(directory / "one.py", PAUSES.format(calls=1), 1)
    host = [*helper("slow_host.py"), binary]
    return Workload(
        "overlapping calls of a host tool that waits 100 ms",
        ours=self_timed("100 calls", [*host, "many.py"], prints_outcomes=True),
        peers=[self_timed("1 call", [*host, "one.py"], prints_outcomes=True)],
    )


TIMED = """
import json, time
{steps}
step()  # The first may have a process to start.
started = time.perf_counter()
for _ in range({count}):
    step()
print(json.dumps(dict(n=0, seconds=(time.perf_counter() - started) / {count})))
"""
READ_FILE = r"""
import subagent
def step():
    assert subagent.call("read_file", path="small.txt")["content"] == "one line\n"
"""
ECHO = r"""
import subprocess
cat = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
def step():
    call = {"id": 1, "method": "read_file", "params": {"path": "small.txt"}}
    cat.stdin.write(json.dumps(call).encode() + b"\n")
    cat.stdin.flush()
    assert json.loads(cat.stdout.readline())["id"] == 1
"""
PAUSES = """
import subagent
def step():
    assert subagent.call_many([("pause", dict())] * {calls}) == [True] * {calls}
"""
