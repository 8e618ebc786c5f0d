"""Driving the real binary."""

import json
import os
import subprocess
import time
from pathlib import Path
from textwrap import dedent

REPOSITORY = Path(__file__).resolve().parent.parent
PATIENCE = 60


def parse(stdout):
    """JSON Lines. Only a line feed ends a line: a result may hold U+2028."""
    return [json.loads(line) for line in stdout.split("\n") if line]


def wait_for(condition):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


class Dispatcher:
    """The binary, with a working directory and a state directory of its own."""

    def __init__(self, binary, cwd, state):
        self.binary, self.cwd, self.state = binary, cwd, state
        self.env = {**os.environ, "DISPATCHER_STATE_DIR": str(state)}
        self.options = {}
        self._started = []

    def write(self, name, text):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    def start(self, *words, env=None, wrapper=(), **options):
        """Starts `dispatcher WORDS`, with pipes for all three streams."""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [*wrapper, self.binary, *map(str, words)],
            env={**self.env, **(env or {})},
            **{"cwd": self.cwd, "encoding": "utf-8", **streams, **self.options, **options},
        )
        self._started.append(process)
        return process

    def call(self, *words, stdin="", **options):
        """Runs `dispatcher WORDS` to its end."""
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(stdin, timeout=PATIENCE)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def lines(self, *words, **options):
        """The JSON lines of a command that has nothing to say on stderr."""
        done = self.call(*words, **options)
        assert done.stderr == ""
        return parse(done.stdout)

    def run(self, *words, **options):
        [outcome] = self.lines("run", *words, **options)
        return outcome

    def batch(self, *words, tasks=None, **options):
        """With `tasks`, streams them on stdin."""
        if tasks is None:
            return self.lines("batch", *words, **options)
        stdin = "".join(json.dumps(task) + "\n" for task in tasks)
        return self.lines("batch", *words, "-", stdin=stdin, **options)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            for stream in filter(None, [process.stdout, process.stderr]):
                stream.close()
