"""A stdio MCP server that starts quickly and misbehaves on request.

It notes its pid in `starts`, and the calls that it holds in `held` and `cancelled`.
With --stateless it refuses the handshake; with --stubborn it ignores SIGTERM and a closed stdin.
"""

import json
import os
import signal
import subprocess
import sys
import time

LINGER = 90
PAGE = 3


class Refusal(Exception):
    pass


def note(name, value):
    with open(name, "a") as file:
        print(value, file=file)


def text(value, **fields):
    return {"content": [{"type": "text", "text": str(value)}], **fields}


def reject(message):
    raise Refusal(-32602, message)


def fork():
    shell = ["sh", "-c", f"sleep {LINGER} </dev/null >/dev/null 2>&1 & echo $!"]
    return text(int(subprocess.check_output(shell, start_new_session=True)))


TOOLS = {
    "big": lambda bytes: text("x" * bytes),
    "die": lambda: os._exit(7),
    "echo": lambda **given: text("echoed", structuredContent=given),
    "fail": lambda message: text(os.path.expandvars(message), isError=True),
    "fork": fork,
    "get_args": lambda: text(json.dumps([os.getcwd(), *sys.argv[1:]])),
    "get_env": lambda name: text(os.environ[name], structuredContent={name: os.environ[name]}),
    "get_pid": lambda: text(os.getpid()),
    "hold": lambda: note("held", "call"),
    "reject": lambda message: reject(os.path.expandvars(message)),
}


def describe(name):
    return {
        "name": name,
        "description": f"Does {name} {os.environ.get('API_TOKEN', '')}. " + "At length. " * 30,
        "inputSchema": {"type": "object", "properties": {"message": {"type": "string"}}},
    }


def answer(method, params):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "toy", "version": "1"}}
    if "--stateless" in sys.argv:
        if "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
            raise Refusal(-32602, "every request needs its revision")
        if method == "server/discover":
            cache = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            return {"supportedVersions": ["2026-07-28"], **about, **cache}
    elif method == "initialize":
        return {"protocolVersion": "2024-11-05", **about}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        cursor = str(start + PAGE) if start + PAGE < len(TOOLS) else os.environ.get("LAST_CURSOR")
        more = {} if cursor is None else {"nextCursor": cursor}
        return {"tools": [describe(name) for name in list(TOOLS)[start : start + PAGE]], **more}
    if method == "tools/call" and params["name"] in TOOLS:
        return TOOLS[params["name"]](**params.get("arguments", {}))
    raise Refusal(-32601, "not found")


def main():
    if "--stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("starts", os.getpid())
    # More than a pipe holds.
    sys.stderr.write("server-noise\n" * 10_000)
    print("A banner that is not JSON", flush=True)
    for request in map(json.loads, sys.stdin):
        if request["method"] == "notifications/cancelled":
            note("cancelled", "call")
        if "id" not in request:
            continue
        try:
            reply = {"result": answer(request["method"], request.get("params") or {})}
        except Refusal as refusal:
            reply = {"error": dict(zip(["code", "message"], refusal.args))}
        if reply != {"result": None}:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    note("goodbyes", os.getpid())
    if "--stubborn" in sys.argv:
        time.sleep(LINGER)


main()
