"""Scripts that call tools, and ways to run them."""

import json
from textwrap import dedent

DECOY = "decoy-5f1c9a07e3"
MIB = 1 << 20
ALL_TOOLS = "--allow-tool=*"

# Makes the calls of its input in turn. An error becomes {"code", "message"}.
CALLER = """
import subagent
def attempt(tool, params):
    try:
        return subagent.call(tool, params)
    except subagent.ToolError as error:
        return {"code": error.code, "message": error.message}
subagent.result([attempt(*call) for call in subagent.input])
"""

# The protocol with no helper.
RAW = """
import json, os, sys, time
KEY = os.environ["SUBAGENT_RPC"]
given = json.loads(input())
def line(id, method, **params):
    return json.dumps({"rpc": KEY, "id": id, "method": method, "params": params})
def send(id, method, **params):
    print(line(id, method, **params), flush=True)
def receive():
    return json.loads(input())
def finish(value):
    print(json.dumps(value))
"""

PRELUDES = {
    "raw": ("--python", RAW),
    "python": ("--python", "import subagent\n"),
    "node": ("--node", 'const subagent = require("subagent");\n'),
    "sh": ("--sh", '. "$SUBAGENT_SH"\n'),
}


def script(kind, code, given=None):
    """The words for `run`, with the helper loaded."""
    flag, prelude = PRELUDES[kind]
    return [flag, prelude + dedent(code), f"--input={json.dumps({} if given is None else given)}"]


def result_of(outcome):
    assert outcome["status"] == "ok", outcome
    return outcome["result"]


def answers_of(outcome):
    """What CALLER printed. Its task is `denied` if the sandbox refused one of the calls."""
    if outcome["status"] == "denied":
        objects = [one for one in outcome["partial"] if isinstance(one, dict)]
        assert any(one.get("code") == "denied" or "unreadable" in one for one in objects)
        return outcome["partial"]
    return result_of(outcome)


def calls(dispatcher, wanted, *flags, tools="*", **options):
    words = ["--python", CALLER, "--input", json.dumps(wanted), "--allow-tool", tools]
    return answers_of(dispatcher.run(*flags, *words, **options))


def call(dispatcher, tool, params, *flags, **options):
    [answer] = calls(dispatcher, [(tool, params)], *flags, **options)
    return answer


def shell(code, **fields):
    """A task for `spawn`."""
    return {"code": code, "language": "sh", **fields}


def calling(*wanted, **fields):
    """A task for `spawn` that makes calls of its own."""
    return {"code": CALLER, "input": wanted, **fields}


def everything_kept(dispatcher):
    return b"".join(path.read_bytes() for path in dispatcher.state.rglob("*") if path.is_file())


def patiently(attempt):
    """What `attempt(seconds)` first returns, as its time limit grows. It returns None when the limit
    passed before the task had got far enough, as it can on a busy machine."""
    for seconds in [0.5, 3, 20]:
        if (found := attempt(seconds)) is not None:
            return found
    raise AssertionError("the task never got far enough")
