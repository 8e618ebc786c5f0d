"""Tasks that the tests can count and hold, background jobs, and the state file."""

import json
import os
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

from events import LINGER, Watched, read_line, until_exists

HEALTHY = {"healthy": True}
WARNING = {"healthy": False, "severity": "warning"}
CRITICAL = {"healthy": False}

PIPED_SECRET = "decoy-from-a-pipe"
# Bash that starts the dispatcher with the secret TOKEN in a pipe, which is written only once.
SECRET_PIPES = {
    "fifo": f"""
        mkfifo pipe
        timeout {LINGER} sh -c 'echo {PIPED_SECRET} >pipe' &>/dev/null &
        exec "$@" --secret=TOKEN=@pipe
    """,
    "stdin": f'exec "$@" --secret=TOKEN=@/dev/stdin < <(echo {PIPED_SECRET})',
    "substitution": f'exec "$@" --secret=TOKEN=@<(echo {PIPED_SECRET})',
}
# Prints the secret in a form that is not masked.
REVERSED_SECRET = 'echo "[\\"$(rev <<<"$TOKEN")\\"]"'


def with_piped_secret(kind):
    """A wrapper for the dispatcher."""
    return ["bash", "-c", SECRET_PIPES[kind], "bash"]


def sh(name, code, **fields):
    return {"id": name, "language": "sh", "code": code, **fields}


def echo(result):
    return f"printf '%s\\n' {shlex.quote(json.dumps(result))}"


def answers(name, result=HEALTHY, **fields):
    return sh(name, echo(result), **fields)


def counted(name, code="echo {}", **fields):
    """Adds its name to what `runs` returns."""
    return sh(name, f"echo {name} >>runs; {code}", allow_write=["."], **fields)


def runs(dispatcher):
    path = dispatcher.cwd / "runs"
    return path.read_text().split() if path.exists() else []


def held(name):
    """Runs until `release`."""
    return counted(name, f"echo $$ >{name}.pid; {until_exists('released')}echo {{}}")


def pid_of(dispatcher, name):
    """Waits for a held task to start."""
    return int(read_line(dispatcher.cwd / f"{name}.pid"))


def release(dispatcher):
    dispatcher.write("released", "")


def manifest(dispatcher, *tasks, name="tasks.json"):
    return dispatcher.write(name, json.dumps(tasks))


def refusal(done):
    """The message of a command that refused to do anything."""
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr
    return done.stderr


def sql(directory, statement, *values):
    with closing(sqlite3.connect(directory / "state.db", isolation_level=None)) as database:
        return database.execute(statement, values).fetchall()


def state_bytes(dispatcher):
    return b"".join(path.read_bytes() for path in dispatcher.state.rglob("*") if path.is_file())


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


class Jobs:
    """Background jobs, which are stopped when the test ends."""

    def __init__(self, dispatcher):
        self.dispatcher = dispatcher
        self._names = []

    def launch(self, command, *words, **options):
        [line] = self.dispatcher.lines(command, "--background", *words, **options)
        self._names.append(line["job"])
        assert list(line) == ["job"]
        return line["job"]

    def start(self, *tasks, flags=(), **options):
        stdin = "".join(json.dumps(task) + "\n" for task in tasks)
        return self.launch("batch", *flags, "-", stdin=stdin, **options)

    def states(self):
        return {line["job"]: line["state"] for line in self.dispatcher.lines("jobs")}

    def kill_owner(self, held_task):
        runner = parent(pid_of(self.dispatcher, held_task))
        pid = parent(runner)
        assert os.getsid(pid) != os.getsid(0)
        assert Path(f"/proc/{pid}/comm").read_text().startswith("dispatcher")
        with closing(Watched(pid)) as owner:
            owner.kill()
            assert owner.dies()

    def close(self):
        for name in self._names:
            self.dispatcher.call("stop", name)
