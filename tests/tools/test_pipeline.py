"""Search, read, fetch and three checks cost the caller one short line."""

import json

from .support import result_of

PIPELINE = """
    import subagent

    log = subagent.input["log"]
    errors = subagent.call("search", pattern="^ERROR", path=log)["matches"]
    after = subagent.call("read_file", path=log, offset=errors[-1]["line"] + 1, limit=1)["content"]
    service = subagent.call("http", url=subagent.input["url"])["body"]
    names = ["db", "cache", "queue"]
    checks = subagent.call_many(
        ("spawn", {"script": "check.sh", "args": [name, log]}) for name in names
    )
    subagent.result({
        "errors": len(errors),
        "last": errors[-1]["line"],
        "then": after.strip(),
        "service": service,
        "failing": [name for name, check in zip(names, checks) if not check["result"]["healthy"]],
    })
"""
CHECK = """
    if grep -qF "ERROR $1" "$2"; then echo '{"healthy":false}'; else echo '{"healthy":true}'; fi
"""


def test_a_200_mb_log_becomes_one_line(dispatcher, server):
    dispatcher.write("pipeline.py", PIPELINE)
    dispatcher.write("check.sh", CHECK)
    log, routine = dispatcher.cwd / "app.log", b"INFO request served".ljust(99, b".") + b"\n"
    given = json.dumps({"log": log.name, "url": server.url("say", text="degraded")})
    tools = [f"--allow-tool={tool}" for tool in ["search", "read_file", "http", "spawn"]]
    try:
        with log.open("wb") as file:
            for n in range(200):
                file.write(routine * 10_000 + b"ERROR db timed out\nWARN retry %d\n" % n)
        assert log.stat().st_size > 200_000_000
        done = dispatcher.call("run", *tools, server.grant, "--input", given, "pipeline.py")
    finally:
        log.unlink()
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", 1)
    assert len(done.stdout.encode()) < 300
    assert result_of(json.loads(done.stdout)) == {
        "errors": 200,
        "last": 200 * 10_002 - 1,
        "then": "WARN retry 199",
        "service": "degraded",
        "failing": ["db"],
    }
