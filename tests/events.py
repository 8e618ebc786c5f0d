"""Keeping a test in step with the processes it started."""

import contextlib
import json
import os
import select
import signal
from pathlib import Path

from harness import PATIENCE, parse, wait_for

# Longer than any test waits, so a survivor cannot pass for killed by ending on its own.
LINGER = PATIENCE + 30


def until_exists(name):
    """Shell code that waits for a file, and fails if it never comes."""
    return f"n=0; until [ -e {name} ]; do [ $((n += 1)) -lt 2000 ] || exit 99; sleep 0.01; done\n"


def send(process, *tasks):
    process.stdin.write("".join(json.dumps(task) + "\n" for task in tasks))
    process.stdin.flush()


def next_outcome(process):
    """Unbuffered, so that `finish` gets all the rest."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], PATIENCE)[0], "no outcome came"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, "the output ended"
        line += byte
    return json.loads(line)


def finish(process):
    """Closes stdin, and returns the outcomes not read yet."""
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert stderr == ""
    return parse(stdout)


def column(outcomes, key):
    return [outcome.get(key) for outcome in outcomes]


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def peak_bytes(pid):
    """The most memory that a live process has had, without the pages of its own program."""
    status = Path(f"/proc/{pid}/status").read_text()
    peak, program = (int(status.partition(key)[2].split()[0]) for key in ["VmHWM:", "RssFile:"])
    return (peak - program) << 10


def read_line(path):
    """Waits for a script to write a whole line there."""
    wait_for(lambda: path.exists() and path.read_text().endswith("\n"))
    return path.read_text().strip()


class Watched:
    """A live process, held by a descriptor so that a reused pid is never taken for it."""

    def __init__(self, pid):
        self._descriptor = os.pidfd_open(pid)
        assert self.alive()

    def alive(self):
        return not select.select([self._descriptor], [], [], 0)[0]

    def dies(self):
        return bool(select.select([self._descriptor], [], [], PATIENCE / 4)[0])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._descriptor, signal.SIGKILL)

    def close(self):
        self.kill()
        os.close(self._descriptor)
