"""Stores a state file in fixtures/, beside what every later release must read from it.

Run it once for each new format version, in tests/: python3 -m operations.store_state BINARY
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from events import LINGER, next_outcome, send
from harness import Dispatcher, parse, wait_for
from mcp_protocol.support import HANDSHAKE, Client

from .support import WARNING, Jobs, answers, held, sh, sql


def fill(dispatcher):
    failed = dispatcher.run("--sh", "echo out; echo érr >&2; exit 1")["log"]
    oversized = dispatcher.run("--max-result=8", "--sh", "echo [1,2,3,4,5]")["log"]

    jobs = Jobs(dispatcher)
    done = jobs.start(answers("fine", {"n": 10**30}), answers("low", WARNING))
    dispatcher.call("wait", done)
    running = {**held("running"), "cwd": str(dispatcher.cwd)}
    running["code"] = f'. "$SUBAGENT_SH"; subagent progress busy; {running["code"]}'
    orphaned = jobs.start(answers("finished"), running, answers("queued"), flags=["-j1"])
    wait_for(lambda: dispatcher.lines("jobs")[-1].get("doing"))
    jobs.kill_owner("running")

    with closing(Client(dispatcher.start("mcp"))) as client:
        client.connect(HANDSHAKE)
        over_mcp = client.background(code="echo fenced; exit 1", language="sh")
        fenced = client.wait(over_mcp)["log"]
        client.finish()

    codes = {"finished": "echo [$$]", "failed": "exit 1", "running": f"sleep {LINGER}"}
    tasks = [sh(name, code, cwd="/") for name, code in codes.items()]
    # Every field that a task is recognised by.
    tasks[0].update(args=["é"], input={"n": 1}, env=["A=1"], secret=["S=decoy"], adapter="json")
    tasks[0].update(schema={"type": "array"})
    process = dispatcher.start("batch", "--resume=stored", "-j1", "-")
    send(process, *tasks)
    next_outcome(process)
    wait_for(lambda: sql(dispatcher.state, "SELECT count(*) FROM resume_task") == [(3,)])
    process.kill()
    process.wait()

    def waited(job):
        finished = dispatcher.call("wait", job)
        outcomes = parse(finished.stdout)
        # The wording of an error that is not stored is free to change.
        return finished.returncode, [{k: v for k, v in o.items() if k != "error"} for o in outcomes]

    return {
        "logs": [
            [failed, "stdout", "out\n"],
            [failed, "stderr", "érr\n"],
            [fenced, "stdout", "fenced\n"],
            [oversized, "result", "[1,2,3,4,5]\n"],
        ],
        "jobs": dispatcher.lines("jobs"),
        "waits": {job: waited(job) for job in (done, orphaned, over_mcp)},
        "seen_over_mcp": [over_mcp, fenced],
        "tasks": tasks,
        "resumed": dispatcher.batch("--resume=stored", tasks=tasks)[0],
    }


def main():
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as state:
        dispatcher = Dispatcher(Path(sys.argv[1]).resolve(), Path(work), Path(state))
        dispatcher.options["cwd"] = "/"
        expected = fill(dispatcher)
        [[version]] = sql(dispatcher.state, "PRAGMA user_version")
        stored = Path(__file__).with_name("fixtures") / f"state-v{version}.db"
        if stored.exists():
            sys.exit(f"{stored.name} exists, and must never change")
        sql(dispatcher.state, "PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copyfile(dispatcher.state / "state.db", stored)
        stored.with_suffix(".json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
