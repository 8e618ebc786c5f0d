"""Replays what an agent program printed, and adds a line about this run to out/runs.

The tests put a `#!` line and RECORD, a fixture, in front of it. Beside a fixture's own fields,
`before` is shell code to run first, `closes` closes its stdout at the end, and `lingers`
keeps it from exiting.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HOMES = ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "HERMES_HOME"]


def replay(record):
    [home] = [Path(os.environ[name]) for name in HOMES if name in os.environ]
    run = {
        "arguments": sys.argv[1:],
        "stdin": sys.stdin.read(),
        "config": "".join(path.read_text() for path in home.rglob("*") if path.is_file()),
        "env": dict(os.environ),
        "home": str(home),
    }
    with open("out/runs", "a") as runs:
        print(json.dumps(run), file=runs)
    subprocess.run(record.get("before", ""), shell=True, check=False)
    for stream in ["stderr", "stdout"]:
        for line in record[stream]:
            print(line, file=getattr(sys, stream), flush=True)
    if "usage_file" in record:
        Path(sys.argv[sys.argv.index("--usage-file") + 1]).write_text(
            json.dumps(record["usage_file"])
        )
    if record.get("closes"):
        os.close(1)
    if record.get("lingers"):
        time.sleep(90)
    sys.exit(record["exit_code"])


replay(globals()["RECORD"])
