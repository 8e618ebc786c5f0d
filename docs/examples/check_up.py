#!/usr/bin/env python3
"""A check-up tool for an agent that you have already: one call, three checks, three lines.

    PYTHONPATH=scripts/client python3 docs/examples/check_up.py

Add TOOL to the tools that your model is offered, and answer its call with `check_up(client)`.
"""

from __future__ import annotations

from pathlib import Path

from dispatcher_client import Client, Outcome

CHECKS = Path(__file__).resolve().parents[2] / "scripts/checks"
TOOL = {
    "name": "check_up",
    "description": "Checks this machine's disks, memory and load. Returns a line for each.",
    "input_schema": {"type": "object", "properties": {}},
}


def check_up(client: Client) -> str:
    tasks = [{"id": name, "script": CHECKS / f"{name}.py"} for name in ("disk", "memory", "load")]
    return "\n".join(map(describe, client.batch(tasks)))


def describe(outcome: Outcome) -> str:
    if outcome["status"] != "ok":
        return f"{outcome['id']}: {outcome['status']}: {outcome.get('error', 'no answer')}"
    result = outcome["result"]
    verdict = "healthy" if result["healthy"] else result.get("severity", "critical")
    return f"{outcome['id']}: {verdict}: {result['summary']}"


if __name__ == "__main__":
    with Client("--allow-read", CHECKS, "--timeout", "20s") as client:
        print(check_up(client))
