"""What a server holds while it has no work, and how much that may grow."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

RUNNER, WARM_SERVER = b"subagent-runner\0", b"subagent-warm\0"

# How far each figure may rise above its peak in the first rounds.
ALLOWED_GROWTH = {
    "server KiB": 2048,
    "runner KiB": 256,
    "warm KiB": 512,
    "server fds": 8,
    "runner fds": 4,
    "warm fds": 4,
    "processes": 16,
    "scratch files": 16,
    "scratch KiB": 128,
    "state KiB": 1024,
}


def children(pid: int) -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += (thread / "children").read_text().split()
    return [int(child) for child in found]


def descendants(pid: int) -> list[int]:
    return [one for child in children(pid) for one in [child, *descendants(child)]]


def command_line(pid: int) -> bytes:
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def survivors(server: int) -> list[bytes]:
    """Everything that this process started, less the server, its runners and warm Pythons."""
    lines = (command_line(pid) for pid in descendants(os.getpid()) if pid != server)
    return [line for line in lines if line not in (b"", RUNNER, WARM_SERVER)]


def largest(name: str, pids: list[int]) -> dict[str, int]:
    """Memory is what is resident and anonymous: pages of the binary come and go."""
    memory, descriptors = [0], [0]
    for pid in pids:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            memory += map(int, re.findall(r"RssAnon:\s*(\d+)", status))
            descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
    return {f"{name} KiB": max(memory), f"{name} fds": max(descriptors)}


def sizes(directory: Path) -> list[int]:
    found = []
    for parent, directories, files in os.walk(directory):
        for name in directories + files:
            with contextlib.suppress(FileNotFoundError):
                found.append(os.lstat(Path(parent, name)).st_size)
    return found


def measure(server: int, scratch: Path, state: Path) -> dict[str, int]:
    family = descendants(server)
    return {
        **largest("server", [server]),
        **largest("runner", children(server)),
        **largest("warm", [pid for pid in family if command_line(pid) == WARM_SERVER]),
        "processes": len(family),
        "scratch files": len(sizes(scratch)),
        "scratch KiB": sum(sizes(scratch)) >> 10,
        "state KiB": sum(sizes(state)) >> 10,
    }
