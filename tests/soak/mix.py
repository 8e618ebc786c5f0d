"""The kinds of request in the soak. Each ends by itself, even if nothing stops it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Kind:
    weight: int
    status: str
    task: dict[str, Any]
    cancel: Literal["at once", "on progress"] | None = None


def sh(code: str, **fields: object) -> dict[str, Any]:
    return {"language": "sh", "code": code, **fields}


def python(code: str, **fields: object) -> dict[str, Any]:
    return {"code": code, **fields}


# A task that is `ok` returns its input, so an outcome that reaches the wrong request is noticed.
ECHO = 'read -r input; echo "$input"'
PROGRESS = (
    r"""printf '{"rpc":"%s","method":"progress","params":{"message":"up"}}\n' $SUBAGENT_RPC"""
)
CALL = "import subagent; subagent.result(subagent.call('mirror', **subagent.input))"
CONNECT = "import os, socket; socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))"
FORK = "import os\nif not os.fork(): os.setsid(); os.execvp('sleep', ['sleep', '20'])\n"

KINDS = {
    "shell": Kind(6000, "ok", sh(ECHO)),
    "python": Kind(2000, "ok", python("print(input())")),
    "cold python": Kind(10, "ok", python("print(input())", cold=True)),
    "tool call": Kind(100, "ok", python(CALL)),
    "litter": Kind(200, "ok", sh(f'printf %9999s >"$TMPDIR/litter"; {ECHO}')),
    "chatter": Kind(50, "ok", sh(f"seq 20000; seq 20000 >&2; {ECHO}")),
    "orphan": Kind(100, "ok", sh(f"sleep 20 >/dev/null 2>&1 & {ECHO}")),
    "daemon holding stdout": Kind(20, "ok", python(FORK + "print(input())")),
    "exit code": Kind(200, "failed", sh("echo 'error: no' >&2; exit 7")),
    "exception": Kind(100, "failed", python("{}['missing']")),
    "signal": Kind(100, "failed", sh("kill -SEGV $$")),
    "retries": Kind(20, "failed", sh("exit 1", retries=2, retry_delay="1ms")),
    "silence": Kind(150, "no_result", sh("echo done")),
    "broken JSON": Kind(150, "bad_result", sh("""echo '{"a":'""")),
    "schema": Kind(50, "bad_result", sh(ECHO, schema={"required": ["missing"]})),
    "timeout": Kind(50, "timeout", sh("sleep 20", timeout="30ms")),
    "deaf": Kind(20, "timeout", sh("trap '' TERM; sleep 20", timeout="30ms", grace="20ms")),
    "stall": Kind(20, "stalled", python("import time; time.sleep(20)", idle_timeout="30ms")),
    "stdout flood": Kind(30, "limit", sh("seq 9000000", max_output="256K")),
    "stderr flood": Kind(30, "limit", sh("seq 9000000 >&2", max_output="256K")),
    "large result": Kind(30, "limit", python("print([0] * 9999)", max_result="1K")),
    "large file": Kind(30, "limit", sh('seq 99999 >"$TMPDIR/large"', max_file="16K")),
    "memory": Kind(
        5, "limit", python("import time; held = b'x' * (48 << 20); time.sleep(20)", memory="32M")
    ),
    "CPU": Kind(5, "limit", sh("while ((SECONDS < 20)); do :; done", cpu_time="20ms")),
    "processes": Kind(10, "limit", sh("for _ in 1 2 3 4 5; do sleep 20 & done; wait", processes=3)),
    "write": Kind(100, "denied", sh("echo >refused")),
    "connect": Kind(20, "denied", python(CONNECT)),
    "missing script": Kind(100, "not_started", {"script": "./missing.py"}),
    "unknown field": Kind(100, "not_started", sh(ECHO, timout=1)),
    "wider grant": Kind(50, "not_started", sh(ECHO, allow_net=True)),
    "early cancel": Kind(100, "cancelled", sh("sleep 20"), cancel="at once"),
    "late cancel": Kind(50, "cancelled", sh(f"{PROGRESS}; sleep 20"), cancel="on progress"),
}

# Lines that are sent between the tasks. Each must get one error, without an id.
BAD_LINES = [b"hello", b'{"jsonrpc":"2.0","id":1,"method":', b'"\xff"', b"[]"]
