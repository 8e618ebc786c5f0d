"""An MCP server whose replies are dictated by its caller. It ends with its stdin.

Usage: scripted.py stdio|json|events [--stateless]. Over HTTP it prints its port.
It notes each request in `requests`, as a line of JSON.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TRANSPORT = sys.argv[1]
IS_STATELESS = "--stateless" in sys.argv
# The name of the header that repeats the argument `region` of the tool `locate`.
region_header = "Region"


def text(value):
    return {"result": {"content": [{"type": "text", "text": value}]}}


def error(code, message):
    return {"error": {"code": code, "message": message}}


def list_tools(cursor):
    """`locate` is on the second page, whose cursor is empty."""
    region = {"type": "string", "x-mcp-header": region_header}
    names = ["say", "rounds", "rename"] if cursor is None else ["locate"]
    schema = {"type": "object", "properties": {"region": region}}
    tools = [{"name": name, "description": "cut \ud83d", "inputSchema": schema} for name in names]
    more = {"nextCursor": ""} if cursor is None else {}
    return {"result": {"tools": tools, "ttlMs": 60_000, "cacheScope": "private", **more}}


def call_tool(params, headers):
    global region_header
    arguments = params["arguments"]
    if params["name"] == "rename":
        region_header = arguments["to"]
        return text("renamed")
    if params["name"] == "locate":
        region = headers.get(f"Mcp-Param-{region_header}")
        return text(region) if region else error(-32020, "a header is missing")
    state = params.get("requestState", "")
    if len(state) < arguments["count"]:
        return {"result": {"resultType": "input_required", "requestState": state + "x"}}
    return text(state)


def answer(method, params, headers):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "cut \ud83d", "version": "1"}}
    if method == "initialize" and not IS_STATELESS:
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "server/discover" and IS_STATELESS:
        cache = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return {"result": {"supportedVersions": ["2026-07-28"], **about, **cache}}
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method == "tools/call":
        return call_tool(params, headers)
    return error(-32601, "not found")


def reply_to(request, headers):
    """The tool `say` replies with its argument `bytes`, in which ID stands for the request's id."""
    with open("requests", "a") as file:
        print(json.dumps(request), file=file)
    if "id" not in request or "method" not in request:
        return None
    params = request.get("params") or {}
    if params.get("name") == "say":
        return (
            os.path.expandvars(params["arguments"]["bytes"])
            .replace("ID", str(request["id"]))
            .encode("latin-1")
        )
    reply = answer(request["method"], params, headers)
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = reply_to(request, self.headers)
        is_refusal = reply and reply.startswith(b'{"jsonrpc": ') and b'"error"' in reply
        is_stream = reply and TRANSPORT == "events" and not is_refusal
        self.send_response(400 if is_refusal else 200 if reply else 202)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        if is_stream:
            self.wfile.write(b": hello\n\ndata: ping\n\ndata: " + reply + b"\n\n")
            # The stream stays open, so that its end cannot be what ends the call.
            self.rfile.read()
        elif reply:
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


if TRANSPORT == "stdio":
    for line in sys.stdin:
        if reply := reply_to(json.loads(line), {}):
            os.write(1, reply + b"\n")
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
