"""Run a script under `serve`, with a tool that waits. Usage: slow_host.py BINARY SCRIPT"""

import json
import subprocess
import sys
import time
from queue import SimpleQueue
from threading import Thread

WAIT_SECONDS = 0.1


def main(binary: str, script: str) -> None:
    calls: SimpleQueue[tuple[float, str]] = SimpleQueue()
    pipe = subprocess.PIPE
    with subprocess.Popen([binary, "serve"], stdin=pipe, stdout=pipe, bufsize=1, text=True) as host:
        assert host.stdout

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=host.stdin)

        def answer_when_due() -> None:
            # Every call waits equally long, so one thread will do, and starting more is not timed.
            while True:
                due, call = calls.get()
                time.sleep(max(0, due - time.monotonic()))
                send(id=call, result=True)

        send(method="register_tools", params={"tools": [{"name": "pause"}]})
        send(id="run", method="run", params={"script": script, "allow_tool": ["pause"]})
        Thread(target=answer_when_due, daemon=True).start()
        for message in map(json.loads, host.stdout):
            if message["id"] == "run":
                print(json.dumps(message["result"]))
                return
            calls.put((time.monotonic() + WAIT_SECONDS, message["id"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
