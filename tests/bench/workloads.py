"""What is measured. To add a workload, write a function and name it in WORKLOADS.

A function gets the binary and an empty directory, in which every contender will run. Each task
must print `{"n":NUMBER}` last, with the numbers counting up from 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import agent_workloads as agent
import language_workloads as language
import output_workloads as output
import shell_workloads as shell
import tool_workloads as tool
import watch_workloads as watch
from measure import Workload

WORKLOADS: dict[str, Callable[[str, Path], Workload]] = {
    "batch": shell.batch,
    "resume": shell.resume,
    "single": shell.single,
    "single-user": shell.single_user,
    "stream": shell.stream,
    "sleepers": shell.sleepers,
    "sleepers-memory": shell.sleepers_memory,
    "python": partial(language.python, []),
    "python-imports": partial(language.python, ["ssl", "urllib.request", "subprocess"]),
    "node": language.node,
    "watch-line": watch.one_line,
    "watch-check": watch.forking_check,
    "watch-grep": watch.grep,
    "report": output.report,
    "flood-json": partial(output.flood, "JSON lines", output.JSON_LINES),
    "flood-text": partial(output.flood, "plain text", output.PLAIN_TEXT),
    "flood-line": partial(output.flood, "one line", output.ENDLESS_LINE),
    "call": tool.call,
    "overlap": tool.overlap,
    "serve": agent.serve,
    "mcp-start": agent.mcp_start,
    "mcp-run": agent.mcp_run,
    "turn-small": partial(agent.turn, 100),
    "turn-large": partial(agent.turn, 16_000),
}
