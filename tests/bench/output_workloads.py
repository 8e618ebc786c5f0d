"""Workloads that push much output through the dispatcher."""

from __future__ import annotations

from pathlib import Path

from contenders import dispatcher
from measure import Contender, Workload
from shell_workloads import write_shell_scripts

FLOOD_BYTES = 500_000_000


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
        ours=dispatcher("dispatcher", [binary, "report", "outcomes.jsonl"]),
        peers=[
            Contender("cat", ["cat", "outcomes.jsonl"], prints_outcomes=True),
            Contender("jq", ["jq", "-c", ".", "outcomes.jsonl"], prints_outcomes=True),
        ],
    )


def flood(kind: str, producer: str, binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 1, before=f"{producer}\n")
    return Workload(
        f"500 MB of stdout as {kind}, then a result",
        rounds=3,
        watch="peak",
        ours=dispatcher("dispatcher", [binary, "run", "--timeout", "5m", "scripts/0.sh"]),
        peers=[Contender("tail -n 1", ["tail", "-n", "1"], feed=["bash", "scripts/0.sh"])],
    )


def repeated(line: str) -> str:
    # The flood ends on a whole line, and counting bytes keeps `head` from being what is timed.
    return f"yes '{line}' | head -c {FLOOD_BYTES - FLOOD_BYTES % (len(line) + 1)}"


JSON_LINES = repeated('{"level":"info","message":"request served","path":"/items","ms":12}')
PLAIN_TEXT = repeated("2024-01-01 12:00:00 INFO request served for /items in 12 ms")
ENDLESS_LINE = f"head -c {FLOOD_BYTES} /dev/zero | tr '\\0' x; echo"
