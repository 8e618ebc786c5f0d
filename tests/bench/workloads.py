"""What is measured. To add a workload, write a function and name it in WORKLOADS.

A function gets the binary and an empty directory, in which every contender will run. Each task
must print `{"n":NUMBER}` last, with the numbers counting up from 0.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import Contender, Workload

BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
THREAD_POOL = str(Path(__file__).resolve().with_name("thread_pool.py"))
SLOW_HOST = str(Path(__file__).resolve().with_name("slow_host.py"))
FLOOD_BYTES = 500_000_000


def write_scripts(directory: Path, count: int, before: str = "") -> None:
    """Write `scripts/N.sh`, and `list` to name them. With no #! line, they run under bash."""
    (directory / "scripts").mkdir()
    names = [f"scripts/{number}.sh" for number in range(count)]
    for number, name in enumerate(names):
        (directory / name).write_text(f"{before}echo '{{\"n\":{number}}}'\n")
    (directory / "list").write_text("".join(f"{name}\n" for name in names))


def xargs(jobs: int) -> list[str]:
    return ["xargs", "-a", "list", f"-P{jobs}", "-n1"]


def batch(binary: str, directory: Path) -> Workload:
    write_scripts(directory, 1000)
    return Workload(
        "1,000 one-line shell scripts, 2 at a time",
        tasks=1000,
        ours=Contender("dispatcher", [binary, "batch", "-j", "2", "scripts"]),
        peers=[
            Contender("xargs", [*xargs(2), "bash"]),
            Contender("rust-parallel", ["rust-parallel", "-j", "2", "-i", "list", "bash"]),
            Contender("GNU parallel", ["parallel", "-j", "2", "-a", "list", "bash"]),
            Contender("Python thread pool", [sys.executable, THREAD_POOL, "2", "list"]),
            Contender("bubblewrap under xargs", [*xargs(2), *BWRAP, "bash"], needs=["bwrap"]),
        ],
    )


def resume(binary: str, directory: Path) -> Workload:
    write_scripts(directory, 1000)
    command = [binary, "batch", "-j", "2", "scripts"]
    return Workload(
        "1,000 one-line shell scripts, 2 at a time, recorded in a fresh state",
        tasks=1000,
        ours=Contender("with --resume", [*command, "--resume", "bench"]),
        peers=[Contender("without", command)],
        peers_print_outcomes=True,
    )


def report(binary: str, directory: Path) -> Workload:
    count = 1_000_000
    with (directory / "outcomes.jsonl").open("w") as outcomes:
        for number in range(count):
            result = f'{{"healthy":true,"n":{number}}}'
            outcomes.write(f'{{"id":"check-{number}","status":"ok","result":{result},"ms":4}}\n')
    return Workload(
        "1,000,000 outcomes read and printed as JSON Lines",
        tasks=count,
        rounds=3,
        watch="trend",
        ours=Contender("dispatcher", [binary, "report", "outcomes.jsonl"]),
        peers=[
            Contender("cat", ["cat", "outcomes.jsonl"]),
            Contender("jq", ["jq", "-c", ".", "outcomes.jsonl"]),
        ],
        peers_print_outcomes=True,
    )


def single(binary: str, directory: Path) -> Workload:
    write_scripts(directory, 1)
    return Workload(
        "one shell script, start to finish",
        rounds=200,
        ours=Contender("dispatcher", [binary, "run", "scripts/0.sh"]),
        peers=[
            Contender("bubblewrap", [*BWRAP, "bash", "scripts/0.sh"]),
            Contender("bash", ["bash", "scripts/0.sh"]),
        ],
    )


def stream(binary: str, directory: Path) -> Workload:
    count = 100_000
    (directory / "echo.sh").write_text('echo "{\\"n\\":$1}"\n')
    tasks = (json.dumps({"script": "echo.sh", "args": [str(number)]}) for number in range(count))
    (directory / "tasks.jsonl").write_text("".join(f"{task}\n" for task in tasks))
    return Workload(
        "100,000 tasks piped in as JSON Lines, 2 at a time",
        tasks=count,
        rounds=1,
        watch="trend",
        ours=Contender(
            "dispatcher", [binary, "batch", "-j", "2", "-"], feed=["cat", "tasks.jsonl"]
        ),
    )


def flood(kind: str, producer: str, binary: str, directory: Path) -> Workload:
    write_scripts(directory, 1, before=f"{producer}\n")
    return Workload(
        f"500 MB of stdout as {kind}, then a result",
        rounds=3,
        watch="peak",
        ours=Contender("dispatcher", [binary, "run", "--timeout", "5m", "scripts/0.sh"]),
        peers=[Contender("tail -n 1", ["tail", "-n", "1"], feed=["bash", "scripts/0.sh"])],
    )


def repeated(line: str) -> str:
    # The flood ends on a whole line, and counting bytes keeps `head` from being what is timed.
    return f"yes '{line}' | head -c {FLOOD_BYTES - FLOOD_BYTES % (len(line) + 1)}"


def sleepers(binary: str, directory: Path) -> Workload:
    write_scripts(directory, 500, before="sleep 1; ")
    return Workload(
        "500 scripts that sleep for 1 s, all at once",
        tasks=500,
        ours=Contender("dispatcher", [binary, "batch", "-j", "500", "scripts"]),
        peers=[Contender("xargs", [*xargs(500), "bash"])],
    )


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
        times_itself=True,
        unit="µs",
        ours=Contender("read_file", [binary, "run", *grants, "call.py"]),
        peers=[Contender("JSON echo through cat", ["python3", "echo.py"], needs=["cat"])],
    )


def overlap(binary: str, directory: Path) -> Workload:
    write_timed(directory / "many.py", PAUSES.format(calls=100), 1)
    write_timed(directory / "one.py", PAUSES.format(calls=1), 1)
    host = [sys.executable, SLOW_HOST, binary]
    return Workload(
        "overlapping calls of a host tool that waits 100 ms",
        times_itself=True,
        ours=Contender("100 calls", [*host, "many.py"]),
        peers=[Contender("1 call", [*host, "one.py"])],
        peers_print_outcomes=True,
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

JSON_LINES = repeated('{"level":"info","message":"request served","path":"/items","ms":12}')
PLAIN_TEXT = repeated("2024-01-01 12:00:00 INFO request served for /items in 12 ms")
ENDLESS_LINE = f"head -c {FLOOD_BYTES} /dev/zero | tr '\\0' x; echo"

WORKLOADS: dict[str, Callable[[str, Path], Workload]] = {
    "batch": batch,
    "resume": resume,
    "report": report,
    "single": single,
    "stream": stream,
    "flood-json": partial(flood, "JSON lines", JSON_LINES),
    "flood-text": partial(flood, "plain text", PLAIN_TEXT),
    "flood-line": partial(flood, "one line", ENDLESS_LINE),
    "sleepers": sleepers,
    "call": call,
    "overlap": overlap,
}
