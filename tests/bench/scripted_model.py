"""Time `dispatcher agent` against a model that reads `N.txt` in turn N.

Usage: scripted_model.py BINARY

The figure is the whole run, start and exit included, less the time from each request's last byte
to its reply's first, over TURNS. Requests are only stored until then, and checked afterwards.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from threading import Thread
from typing import IO

TURNS = 50
ANSWER = "All read."


@dataclass(frozen=True)
class Exchange:
    body: bytes
    received: float
    answered: float


def reply(number: int) -> bytes:
    """An OpenAI chat completion: a call for each of the turns, and then the answer."""
    message: dict[str, object] = {"role": "assistant", "content": ANSWER}
    if number < TURNS:
        function = {"name": "read_file", "arguments": json.dumps({"path": f"{number}.txt"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message.update(content=None, tool_calls=[call])
    finish = "tool_calls" if number < TURNS else "stop"
    body = json.dumps(
        {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 0,
            "model": "x",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
    )
    head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def read_body(stream: IO[bytes]) -> bytes:
    """Empty once the client has closed the connection."""
    length = 0
    while line := stream.readline().strip():
        name, _, value = line.partition(b":")
        if name.lower() == b"content-length":
            length = int(value)
    return stream.read(length)


def serve(listener: socket.socket, exchanges: list[Exchange]) -> None:
    while True:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, connection.makefile("rb") as stream:
            while body := read_body(stream):
                received = time.perf_counter()
                answer = reply(len(exchanges))
                exchanges.append(Exchange(body, received, time.perf_counter()))
                connection.sendall(answer)


def run_agent(binary: str, port: int) -> float:
    command = [binary, "agent", "--model", "openai/x", "--base-url", f"http://127.0.0.1:{port}/v1"]
    command += ["--max-turns", str(TURNS + 1), "--timeout", "1m", "Read the files."]
    with tempfile.TemporaryDirectory(prefix="dispatcher-bench-") as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "OPENAI_API_KEY": "dummy-model-key"}
        started = time.perf_counter()
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=False)
        seconds = time.perf_counter() - started
    if done.returncode != 0 or ANSWER not in done.stdout:
        sys.exit(f"exit {done.returncode}: {done.stdout[:300]}")
    return seconds


def check(exchanges: list[Exchange]) -> None:
    if len(exchanges) != TURNS + 1:
        sys.exit(f"{len(exchanges)} requests, not {TURNS + 1}")
    messages = json.loads(exchanges[-1].body)["messages"]
    replies = [message["content"] for message in messages if message["role"] == "tool"]
    if len(replies) != TURNS:
        sys.exit(f"the last request has {len(replies)} tool replies, not {TURNS}")
    for number, text in enumerate(replies):
        content = Path(f"{number}.txt").read_text()
        if content not in text and json.dumps(content) not in text:
            sys.exit(f"the model did not get all of {number}.txt: {text[:200]!r}")


def main(binary: str) -> None:
    exchanges: list[Exchange] = []
    listener = socket.create_server(("127.0.0.1", 0))
    Thread(target=serve, args=(listener, exchanges), daemon=True).start()
    seconds = run_agent(binary, listener.getsockname()[1])
    check(exchanges)
    seconds -= sum(each.answered - each.received for each in exchanges)
    gaps = [after.received - before.answered for before, after in zip(exchanges, exchanges[1:])]
    early, late = median(gaps[:10]) * 1e3, median(gaps[-10:]) * 1e3
    note = f"from reply to request: {early:.2f} ms in the first ten turns, {late:.2f} in the last"
    print(json.dumps({"n": 0, "seconds": seconds / TURNS, "note": note}))


if __name__ == "__main__":
    main(*sys.argv[1:])
