"""A batch with one slot, which tells from outside whether each task ran warm."""

import contextlib
import os
import subprocess
from pathlib import Path
from textwrap import dedent

from events import next_outcome, send
from harness import PATIENCE, wait_for

PYTHON = "/usr/bin/python3"
SERVER = b"subagent-warm"
IS_WARM = f"open('/proc/%d/cmdline' % os.getppid(), 'rb').read().count({SERVER})"
# Under `machine`, a new file in /tmp changes the rules of a dispatcher whose state is below it, and
# so makes the next task cold.
STEADY_RULES = "--read=workspace"


def children(pid):
    """Unlike `events.children`, this is cheap enough to ask around every task."""
    found = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
    return list(map(int, found))


def servers_of(dispatcher):
    """Each server's pid, with the page faults of the forks that it has reaped."""
    found = {}
    for runner in children(dispatcher):
        for pid in children(runner):
            with contextlib.suppress(OSError):
                if SERVER in Path(f"/proc/{pid}/cmdline").read_bytes():
                    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                    found[pid] = int(fields[8])
    return found


class Slot:
    def __init__(self, dispatcher, *flags, read=STEADY_RULES, **options):
        self.process = dispatcher.start("batch", "-j", 1, read, *flags, "-", **options)
        self.was_warm = None

    def servers(self):
        return servers_of(self.process.pid)

    def family(self):
        """The runner, its only server, and that server's fork."""
        [runner], [server] = children(self.process.pid), self.servers()
        [fork] = wait_for(lambda: children(server))
        return runner, server, fork

    def send(self, code=None, **fields):
        send(self.process, {**({"code": dedent(code)} if code else {}), **fields})

    def outcome(self):
        return next_outcome(self.process)

    def run(self, code=None, **fields):
        """A task was warm if a server reaped it, so the script need not say, or even compile."""
        before = self.servers()
        self.send(code, **fields)
        outcome = self.outcome()
        self.was_warm = any(faults > before.get(pid, 0) for pid, faults in self.servers().items())
        return outcome

    def warm_up(self, **fields):
        """After this, the next task with these fields is the first that may be warm."""
        self.run(script="true")
        self.run("pass", **fields)
        return self

    def warm(self, code=None, **fields):
        outcome = self.run(code, **fields)
        assert self.was_warm, outcome
        return outcome

    def cold(self, code=None, **fields):
        outcome = self.run(code, **fields)
        assert not self.was_warm, outcome
        return outcome


def result(outcome):
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


def make_venv(python, path):
    """Returns its site directory."""
    subprocess.run([python, "-m", "venv", "--without-pip", path], check=True, timeout=PATIENCE)
    [site] = path.glob("lib/python3*/site-packages")
    return site


def plain_environment(dispatcher, home):
    """Debian's Python, whatever the caller's PATH, home and locale."""
    dispatcher.env = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "DISPATCHER_STATE_DIR": str(dispatcher.state),
    }
    return dispatcher
