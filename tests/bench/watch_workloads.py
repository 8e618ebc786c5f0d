"""What it costs to watch file access: the same tasks with the watch, and with --no-watch."""

from __future__ import annotations

from pathlib import Path

from contenders import dispatcher, write_scripts
from measure import Workload

# Eight processes, as in a typical check. dash's handler for SIGCHLD makes it a traced process.
CHECK = """#!/bin/dash
used=$(df -P / | awk 'NR == 2 { print $5 }' | tr -d %)
load=$(cut -d' ' -f1 /proc/loadavg)
users=$(grep -v nologin /etc/passwd | sort | wc -l)
"""


def compare(binary: str, directory: Path, title: str, before: str, count: int) -> Workload:
    write_scripts(directory, "sh", [f"{before}echo '{{\"n\":{n}}}'\n" for n in range(count)])
    command = [binary, "batch", "-j", "2", "scripts"]
    return Workload(
        f"{title}, 2 at a time",
        tasks=count,
        rounds=9,
        ours=dispatcher("watched", command),
        peers=[dispatcher("--no-watch", [*command, "--no-watch"])],
    )


def one_line(binary: str, directory: Path) -> Workload:
    return compare(binary, directory, "1,000 one-line shell scripts", "", 1000)


def forking_check(binary: str, directory: Path) -> Workload:
    return compare(binary, directory, "200 dash checks of 8 processes", CHECK, 200)


def grep(binary: str, directory: Path) -> Workload:
    for number in range(8000):
        file = directory / f"tree/{number % 20}/{number % 400}/{number}.log"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"request {number} was served\n" * 40)
    search = "grep -r ERROR tree\n"
    return compare(binary, directory, "10 times grep -r over 8,000 small files", search, 10)
