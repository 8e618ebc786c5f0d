"""Relays a test's requests through the official Python client. Usage: client.py MODE COMMAND..."""

import asyncio
import json
import os
import sys

from mcp import Client, MCPError, StdioServerParameters


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


async def perform(client, id, method, params):
    async def relay(progress, total, message):
        notice = {"progressToken": id, "progress": progress, "message": message}
        send(method="notifications/progress", params=notice)

    if method == "revision":
        return client.protocol_version
    if method == "tools/list":
        result = await client.list_tools()
    else:
        callback = relay if "_meta" in params else None
        name, arguments = params["name"], params["arguments"]
        result = await client.call_tool(name, arguments, progress_callback=callback)
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def answer(client, request):
    try:
        result = await perform(client, request["id"], request["method"], request["params"])
        send(id=request["id"], result=result)
    except MCPError as error:
        send(id=request["id"], error={"code": error.code, "message": error.message})


async def main(mode, command, *args):
    server, running = StdioServerParameters(command=command, args=args, env=dict(os.environ)), {}
    async with Client(server, mode=mode) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            if request["method"] == "notifications/cancelled":
                running[request["params"]["requestId"]].cancel()
            else:
                running[request["id"]] = asyncio.create_task(answer(client, request))


asyncio.run(main(*sys.argv[1:]))
