"""Time a server on stdio, with the same bare client for all. Usage: stdio_client.py MODE COMMAND...

mcp-start    from its start until it has listed its tools
serve        a `run` request of `dispatcher serve`
mcp-run      the tool `run` of `dispatcher mcp`
mcp-execute  the tool `execute` of FastMCP's code mode
exec         no server: COMMAND with the code as its last argument
"""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any

WARM_UP = 20
TIMED = 100


class Server:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self.requests, self.replies = process.stdin, process.stdout
        self.ids = itertools.count(1)

    def send(self, **message: object) -> None:
        self.requests.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.requests.flush()

    def ask(self, method: str, **params: object) -> Any:
        number = next(self.ids)
        self.send(id=number, method=method, params=params)
        for message in map(json.loads, self.replies):
            if message.get("id") == number:
                return message["result"] if "result" in message else sys.exit(str(message))
        sys.exit(f"the server ended without answering {method}")

    def list_tools(self) -> Any:
        client = {"name": "bench", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")
        return self.ask("tools/list")["tools"]

    def call_tool(self, name: str, code: str) -> Any:
        reply = self.ask("tools/call", name=name, arguments={"code": code})
        if reply.get("isError"):
            sys.exit(str(reply))
        return json.loads(reply["content"][0]["text"])


@contextmanager
def serving(command: list[str]) -> Iterator[Server]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Server(process)


def result_of(outcome: Any) -> Any:
    return outcome["result"] if outcome["status"] == "ok" else sys.exit(str(outcome))


def through_serve(server: Server, expression: str) -> Any:
    return result_of(server.ask("run", code=f"print({expression})"))


def through_run(server: Server, expression: str) -> Any:
    return result_of(server.call_tool("run", f"print({expression})"))


def through_execute(server: Server, expression: str) -> Any:
    return server.call_tool("execute", f"return {expression}")


def through_exec(command: list[str], expression: str) -> Any:
    return json.loads(subprocess.check_output([*command, f"print({expression})"]))


def round_trip(evaluate: Callable[[str], Any]) -> dict[str, object]:
    times = []
    for number in range(WARM_UP + TIMED):
        started = time.perf_counter()
        answer = evaluate(f"6 * {number}")
        times.append(time.perf_counter() - started)
        if answer != 6 * number:
            sys.exit(f"6 * {number} is not {answer!r}")
    return {"seconds": median(times[WARM_UP:])}


def start_up(command: list[str]) -> dict[str, object]:
    started = time.perf_counter()
    with serving(command) as server:
        tools = server.list_tools()
        seconds = time.perf_counter() - started
    if not any("code" in tool["inputSchema"].get("properties", {}) for tool in tools):
        sys.exit(f"no tool takes code: {tools}")
    size = len(json.dumps(tools, separators=(",", ":"), ensure_ascii=False).encode())
    return {"seconds": seconds, "note": f"{len(tools)} tools in {size:,} bytes"}


def measure(mode: str, command: list[str]) -> dict[str, object]:
    if mode == "mcp-start":
        return start_up(command)
    if mode == "exec":
        return round_trip(partial(through_exec, command))
    through = {"serve": through_serve, "mcp-run": through_run, "mcp-execute": through_execute}[mode]
    with serving(command) as server:
        if mode != "serve":
            server.list_tools()
        return round_trip(partial(through, server))


if __name__ == "__main__":
    print(json.dumps({"n": 0, **measure(sys.argv[1], sys.argv[2:])}))
