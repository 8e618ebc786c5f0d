"""Workloads of shell scripts, in which the cost of starting a task is all there is."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from contenders import dispatcher, pools, sandlock, self_timed, write_scripts, xargs
from measure import Contender, Workload

BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
SINGLE_PEERS = [
    Contender("bubblewrap", [*BWRAP, "bash", "scripts/0.sh"]),
    Contender("bash", ["bash", "scripts/0.sh"]),
]


def write_shell_scripts(directory: Path, count: int, before: str = "") -> None:
    """With no #! line, they run under bash."""
    write_scripts(directory, "sh", [f"{before}echo '{{\"n\":{n}}}'\n" for n in range(count)])


def batch(binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 1000)
    return Workload(
        "1,000 one-line shell scripts, 2 at a time",
        tasks=1000,
        ours=dispatcher("dispatcher", [binary, "batch", "-j", "2", "scripts"]),
        peers=[
            *pools("bash"),
            Contender("bubblewrap under xargs", [*xargs(2), *BWRAP, "bash"], needs=["bwrap"]),
        ],
    )


def resume(binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 1000)
    command = [binary, "batch", "-j", "2", "scripts"]
    return Workload(
        "1,000 one-line shell scripts, 2 at a time, recorded in a fresh state",
        tasks=1000,
        ours=dispatcher("with --resume", [*command, "--resume", "bench"]),
        peers=[dispatcher("without", command)],
    )


def single(binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 1)
    return Workload(
        "one shell script, start to finish",
        rounds=100,
        ours=dispatcher("dispatcher", [binary, "run", "scripts/0.sh"]),
        peers=[
            *SINGLE_PEERS,
            # Its package has no command, so a caller either starts Python or is in Python already.
            Contender("sandlock, from a shell", sandlock("once", "bash")),
            self_timed("sandlock, the call only", sandlock("call", "bash")),
        ],
    )


def single_user(binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 1, before="((EUID)) || exit; ")
    # The original may be under root's home.
    copy = str(shutil.copy(binary, directory.parent))
    return Workload(
        "one shell script, start to finish, as an ordinary user",
        rounds=100,
        is_unprivileged=True,
        ours=dispatcher("dispatcher", [copy, "run", "scripts/0.sh"]),
        peers=SINGLE_PEERS,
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
        ours=dispatcher(
            "dispatcher", [binary, "batch", "-j", "2", "-"], feed=["cat", "tasks.jsonl"]
        ),
    )


def sleepers(binary: str, directory: Path) -> Workload:
    write_shell_scripts(directory, 500, before="sleep 1; ")
    return Workload(
        "500 scripts that sleep for 1 s, all at once",
        tasks=500,
        ours=dispatcher("dispatcher", [binary, "batch", "-j", "500", "scripts"]),
        peers=[Contender("xargs", [*xargs(500), "bash"])],
    )


def sleepers_memory(binary: str, directory: Path) -> Workload:
    # Apart from `sleepers`, whose first scripts may end before its last have started.
    write_shell_scripts(directory, 500, before="sleep 8; ")
    return Workload(
        "the memory of 500 slots, while their scripts sleep for 8 s",
        tasks=500,
        rounds=1,
        watch="slots",
        ours=dispatcher("dispatcher", [binary, "batch", "-j", "500", "scripts"]),
    )
