"""A host that speaks to `serve` line by line, and tasks to give it."""

import itertools
import json
import queue
import threading

from events import LINGER
from harness import PATIENCE

# Reports the pid of a grandchild that has left the session, and stays.
LINGERS = f"""
import subagent, subprocess, time
shell = ["sh", "-c", "sleep {LINGER} >/dev/null & echo $!"]
subagent.progress(int(subprocess.check_output(shell, start_new_session=True)))
time.sleep({LINGER})
"""


def echo(value, **fields):
    return {"code": f"echo '{json.dumps(value)}'", "language": "sh", **fields}


def calls(tool, **params):
    """Code whose result is that of a call, or the code and message of its error."""
    return f"""
import subagent
try:
    subagent.result(subagent.call({tool!r}, {params!r}))
except subagent.ToolError as error:
    subagent.result(dict(code=error.code, message=error.message))
"""


def held(name):
    """A task that runs until the host answers its call of `hold`."""
    return {"id": name, "code": calls("hold")}


class Server:
    def __init__(self, process):
        self.process = process
        self.unclaimed = []
        self._ids = itertools.count(1)
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def write(self, line):
        self.process.stdin.buffer.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def ask(self, method, **params):
        number = next(self._ids)
        self.send(id=number, method=method, params=params)
        return number

    def take(self, **fields):
        """The first message that has these fields."""
        for index in itertools.count():
            if index == len(self.unclaimed):
                line = self._lines.get(timeout=PATIENCE)
                assert line, f"the output ended: {self.process.stderr.read()}"
                self.unclaimed.append(json.loads(line))
                assert self.unclaimed[-1]["jsonrpc"] == "2.0"
            if fields.items() <= self.unclaimed[index].items():
                return self.unclaimed.pop(index)

    def result(self, number):
        response = self.take(id=number)
        assert "error" not in response
        return response["result"]

    def call(self, method, **params):
        return self.result(self.ask(method, **params))

    def error(self, method, **params):
        response = self.take(id=self.ask(method, **params))
        assert "result" not in response
        return response["error"]

    def run(self, **task):
        return self.call("run", **task)

    def register(self, *names):
        tools = [{"name": name, "description": f"Does {name}"} for name in names]
        return self.call("register_tools", tools=tools)["tools"]

    def tool_call(self):
        return self.take(method="call_tool")

    def answer(self, call, result):
        self.send(id=call["id"], result=result)

    def progress(self):
        return self.take(method="progress")["params"]

    def finish(self):
        """Closes stdin, and returns the messages not taken yet."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0
        assert self.process.stderr.read() == ""
        return self.unclaimed + [json.loads(line) for line in iter(self._lines.get, None)]

    def close(self):
        self.process.stdin.close()
        self._reader.join(PATIENCE)
        self.process.kill()
