"""Read a live process's memory and descriptors from /proc.

`wait4` will not do: its peak takes in the scripts, and this Python process from before the exec.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    peak_bytes: int
    # The dispatcher's children are its runners.
    child_peak_bytes: int
    descriptors: int | None


def take_sample(pid: int) -> Sample | None:
    """None if the process has just exited."""
    peak = peak_bytes(pid)
    if peak == 0:
        return None
    return Sample(peak, max(map(peak_bytes, children(pid)), default=0), descriptors(pid))


def peak_bytes(pid: int) -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", read_if_alive(Path(f"/proc/{pid}/status")))
    return int(match[1]) * 1024 if match else 0


def children(pid: int) -> list[int]:
    threads = Path(f"/proc/{pid}/task").iterdir()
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
