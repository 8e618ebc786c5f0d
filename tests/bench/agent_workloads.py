"""Workloads in which an agent drives the dispatcher, or the dispatcher drives a model."""

from __future__ import annotations

import os
from pathlib import Path

from contenders import helper, self_timed
from measure import Contender, Workload
from programs import PEER_PYTHON
from scripted_model import TURNS

CLIENT = helper("stdio_client.py")
FASTMCP = helper("fastmcp_peer.py", PEER_PYTHON)
BARE_PYTHON = self_timed("python3 -c", [*CLIENT, "exec", "python3", "-c"])


def fastmcp(mode: str) -> Contender:
    return self_timed("FastMCP code mode", [*CLIENT, mode, *FASTMCP], needs=[PEER_PYTHON])


def serve(binary: str, _: Path) -> Workload:
    return Workload(
        "one Python task through `serve`, as the median round trip once it is steady",
        ours=self_timed("dispatcher", [*CLIENT, "serve", binary, "serve"]),
        peers=[BARE_PYTHON],
    )


def mcp_start(binary: str, _: Path) -> Workload:
    return Workload(
        "an MCP server, from its start until it has answered tools/list",
        ours=self_timed("dispatcher", [*CLIENT, "mcp-start", binary, "mcp"]),
        peers=[fastmcp("mcp-start")],
    )


def mcp_run(binary: str, _: Path) -> Workload:
    return Workload(
        "one line of Python over MCP, as the median round trip once it is steady",
        rounds=3,
        ours=self_timed("dispatcher", [*CLIENT, "mcp-run", binary, "mcp"]),
        peers=[BARE_PYTHON, fastmcp("mcp-execute")],
    )


def turn(size: int, binary: str, directory: Path) -> Workload:
    for number in range(TURNS):
        line = f"file {number}: request served ".ljust(99, ".") + "\n"
        (directory / f"{number}.txt").write_text(line * (size // len(line)))
    # Whatever the dispatcher does, only the scripted model is within its reach.
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    isolated += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, *helper("scripted_model.py"), binary]
    return Workload(
        f"our time for each of {TURNS} model turns that read a file of {size:,} bytes",
        ours=self_timed("dispatcher", command, needs=["ip"]),
    )
