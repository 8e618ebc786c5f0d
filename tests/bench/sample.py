"""Read a live process's memory and descriptors from /proc.

`wait4` will not do: its peak takes in the scripts, and this Python process from before the exec.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

# What a sleeping script is called. Bash may replace itself with its last command.
SCRIPT_NAMES = {"bash", "sleep"}


@dataclass(frozen=True)
class Sample:
    peak_bytes: int
    # The dispatcher's children are its runners.
    child_peak_bytes: int
    descriptors: int | None
    scripts: int = 0
    # Of the dispatcher and all that it started, short of the scripts. 0 if that is not visible.
    pss_bytes: int = 0


def take_sample(pid: int, slots: int | None) -> Sample | None:
    """None if the process has just exited. PSS is slow to read, so it waits for full `slots`."""
    peak = peak_bytes(pid)
    if peak == 0:
        return None
    child_peak = max(map(peak_bytes, children(pid)), default=0)
    if slots is None:
        return Sample(peak, child_peak, descriptors(pid))
    own, scripts = split_tree(pid)
    pss = pss_bytes(own) if scripts == slots else 0
    return Sample(peak, child_peak, descriptors(pid), scripts, pss)


def split_tree(root: int) -> tuple[list[int], int]:
    """Return the processes above the scripts, and the number of scripts."""
    own, scripts, pending = [], 0, [root]
    while pending:
        pid = pending.pop()
        if read_if_alive(Path(f"/proc/{pid}/comm")).strip() in SCRIPT_NAMES:
            scripts += 1
        else:
            own.append(pid)
            pending += children(pid)
    return own, scripts


def pss_bytes(pids: list[int]) -> int:
    try:
        return sum(size(Path(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in pids)
    except PermissionError:
        return 0


def peak_bytes(pid: int) -> int:
    return size(Path(f"/proc/{pid}/status"), "VmHWM")


def size(path: Path, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+) kB", read_if_alive(path), re.MULTILINE)
    return int(match[1]) * 1024 if match else 0


def children(pid: int) -> list[int]:
    try:
        threads = list(Path(f"/proc/{pid}/task").iterdir())
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [
        int(child) for thread in threads for child in read_if_alive(thread / "children").split()
    ]


def descriptors(pid: int) -> int | None:
    try:
        return len(os.listdir(f"/proc/{pid}/fd"))
    except PermissionError:
        # Only root may look inside a process that has made itself undumpable.
        return None


def read_if_alive(path: Path) -> str:
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""
