import contextlib
import json
import os
import signal

import pytest
from events import children, column, finish, next_outcome, send
from harness import PATIENCE, parse, wait_for

from .support import (
    PIPED_SECRET,
    REVERSED_SECRET,
    SECRET_PIPES,
    answers,
    held,
    manifest,
    pid_of,
    release,
    sh,
    state_bytes,
    with_piped_secret,
)

# Each end survives any escaping, so either one in the output is a leak.
HEAD, TAIL = "QZXJVK", "WYQPZX"
SECRET = f'{HEAD}"é/\\ 🙂&{TAIL}'
KEPT = 32 * 1024
PRELUDE = """
import fcntl, json, os, sys, termios, urllib.parse
secret = os.environ["TOKEN"]

def trickle(stream):
    for byte in secret.encode() + b"\\n":
        os.write(stream, bytes([byte]))
        while any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4))):
            os.sched_yield()
"""


def exposed(dispatcher, code, *flags):
    """The outcome, and its log. Fails if the secret is in either, or in the state."""
    words = ["run", "--secret=TOKEN", "--keep-logs", *flags, "--python", PRELUDE + code]
    outcome = dispatcher.lines(*words, env={"TOKEN": SECRET})[0]
    log = dispatcher.call("logs", outcome["log"]).stdout
    assert_hidden(json.dumps(outcome), log, state_bytes(dispatcher).decode("latin-1"))
    return outcome, log


def assert_hidden(*texts):
    assert [end for end in (HEAD, TAIL) for text in texts if end in text] == []


@pytest.mark.parametrize("form", ["TOKEN", f"TOKEN={SECRET}", "TOKEN=@file"])
def test_the_script_gets_the_value(dispatcher, form):
    dispatcher.write("file", SECRET + "\n")
    code = PRELUDE + "print(json.dumps([secret.encode().hex(), secret]))"
    env = {"TOKEN": SECRET if form == "TOKEN" else "other"}
    outcome = dispatcher.run("--secret", form, "--python", code, env=env)
    assert outcome["result"] == [SECRET.encode().hex(), "***"]


@pytest.mark.parametrize(
    "code",
    [
        "trickle(1); trickle(2); sys.exit(1)",
        "print(json.dumps({secret: [f'a{secret}b']}))",
        "print(json.dumps([secret], ensure_ascii=False))",
        "print(json.dumps([secret]).replace('/', r'\\/').replace('&', r'\\u0026'))",
        "print(json.dumps([json.dumps([secret])]))",
        "print(json.dumps([secret])); sys.exit(1)",
        "print({'repr': secret})",
        "raise KeyError(secret)",
        "sys.exit(urllib.parse.quote(secret))",
        "sys.exit(urllib.parse.quote_plus(secret))",
        "sys.exit('x' * 190 + secret)",
    ],
)
def test_it_is_masked_however_it_is_printed(dispatcher, code):
    assert "***" in exposed(dispatcher, code)[1]


@pytest.mark.parametrize("adapter", ["nagios", "exit", "text"])
def test_it_is_masked_by_every_adapter(dispatcher, adapter):
    outcome, _ = exposed(dispatcher, "print(f'{secret} | {secret}=1')", "--adapter", adapter)
    assert "***" in json.dumps(outcome["result"])


def test_it_is_masked_in_a_schema_error(dispatcher):
    code, schema = "print(json.dumps({secret: secret}))", '{"additionalProperties": false}'
    assert exposed(dispatcher, code, "--schema", schema)[0]["status"] == "bad_result"


@pytest.mark.parametrize("inside", [len(HEAD), 12, len(SECRET.encode()) - 1])
def test_it_is_masked_where_the_log_is_cut(dispatcher, inside):
    edge = f"'.' * {KEPT - inside}"
    code = f"sys.stdout.write({edge} + secret + '.' * {4 * KEPT} + secret + {edge})"
    assert KEPT < len(exposed(dispatcher, code)[1]) < 3 * KEPT


@pytest.mark.parametrize("adapter", ["json", "text"])
def test_it_is_masked_in_an_oversized_result(dispatcher, adapter):
    code = "print(json.dumps(['.' * 99, secret] * 2000))"
    outcome, _ = exposed(dispatcher, code, "--max-result", "1K", "--adapter", adapter)
    whole = dispatcher.call("logs", outcome["log"], "--part", "result").stdout
    assert json.loads(whole) == ["." * 99, "***"] * 2000


def test_each_line_of_it_is_masked(dispatcher):
    dispatcher.write("key", f"{HEAD}\n{TAIL}\n")
    outcome = dispatcher.run("--secret=KEY=@key", "--adapter=exit", "--sh", 'echo "$KEY" | head -1')
    assert outcome["result"]["summary"] == "***"


def test_jobs_resumable_batches_and_reports_never_store_it(dispatcher, jobs):
    code = PRELUDE + "print(json.dumps([secret]))"
    task = {"code": code, "secret": [f"TOKEN={SECRET}"]}
    flags = ["--resume=r", "--keep-logs", "--output=junit=out", f"--secret=OTHER={SECRET}"]
    waited = dispatcher.call("wait", jobs.start(task, flags=flags)).stdout
    assert parse(waited)[0]["result"] == ["***"]
    assert_hidden(state_bytes(dispatcher).decode("latin-1"), (dispatcher.cwd / "out").read_text())


def test_a_dry_run_does_not_show_it(dispatcher):
    shown = dispatcher.call("run", "--dry-run", f"--secret=TOKEN={SECRET}", "--sh", ":")
    assert shown.returncode == 0
    assert_hidden(shown.stdout, shown.stderr)


@pytest.mark.parametrize("form", ["NEVER_SET", "TOKEN=@missing", "TOKEN=@large"])
def test_one_that_cannot_be_had_starts_nothing(dispatcher, form):
    dispatcher.write("large", "x" * (16 * 1024 + 1))
    assert dispatcher.run("--secret", form, "--sh", "echo {}")["status"] == "not_started"


@pytest.mark.parametrize("kind", SECRET_PIPES)
def test_a_pipe_gives_every_task_the_same_value(dispatcher, kind):
    tasks = manifest(dispatcher, *(sh(name, REVERSED_SECRET) for name in "abcd"))
    outcomes = dispatcher.batch("-j2", tasks, wrapper=with_piped_secret(kind))
    assert column(outcomes, "result") == [[PIPED_SECRET[::-1]]] * 4


def test_a_pipe_gives_every_retry_the_same_value(dispatcher):
    seen = dispatcher.write("out/seen", "")
    task = sh("a", 'echo "$TOKEN" >>out/seen; exit 1', retries=2, allow_write=["out"])
    wrapper = with_piped_secret("substitution")
    [outcome] = dispatcher.batch(manifest(dispatcher, task), wrapper=wrapper)
    assert (outcome["attempts"], seen.read_text().splitlines()) == (3, [PIPED_SECRET] * 3)


def writer_of(fifo):
    """The writing end of a FIFO, or None while nobody reads it."""
    with contextlib.suppress(OSError):
        return open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "wb")


def test_a_read_that_blocks_holds_up_no_other_task_and_no_signal(dispatcher):
    dispatcher.write("file", SECRET)
    os.mkfifo(dispatcher.cwd / "fifo")
    process = dispatcher.start("batch", "--unordered", "-")
    send(process, held("running"))
    pid_of(dispatcher, "running")
    # The two tasks name the same directories, so the first one's success proves nothing.
    send(process, answers("earlier", secret=["TOKEN=@file"]))
    assert next_outcome(process)["status"] == "ok"
    send(process, answers("blocked", secret=["TOKEN=@fifo"], timeout=2 * PATIENCE))
    with wait_for(lambda: writer_of(dispatcher.cwd / "fifo")):
        release(dispatcher)
        send(process, answers("later", secret=["TOKEN=@file"]))
        others = [next_outcome(process), next_outcome(process)]
        assert {each["id"]: each["status"] for each in others} == {"running": "ok", "later": "ok"}
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 128 + signal.SIGINT
    assert [(each["id"], each["status"]) for each in finish(process)] == [("blocked", "cancelled")]


@pytest.mark.parametrize("kind", SECRET_PIPES)
def test_a_pipe_gives_a_background_job_its_value(dispatcher, kind):
    tasks = manifest(dispatcher, sh("a", REVERSED_SECRET))
    [started] = dispatcher.lines("batch", "--background", tasks, wrapper=with_piped_secret(kind))
    assert column(dispatcher.lines("wait", started["job"]), "result") == [[PIPED_SECRET[::-1]]]


def test_a_new_pipe_in_place_of_an_old_one_gives_its_own_value(dispatcher):
    process, fifo = dispatcher.start("batch", "-"), dispatcher.cwd / "fifo"
    for value in ["first-decoy", "second-decoy"]:
        os.mkfifo(fifo)
        send(process, sh(value, REVERSED_SECRET, secret=["TOKEN=@fifo"]))
        with wait_for(lambda: writer_of(fifo)) as writer:
            writer.write(value.encode())
        assert next_outcome(process)["result"] == [value[::-1]]
        fifo.unlink()


def test_a_pipe_that_gives_nothing_is_an_error(dispatcher):
    assert "is empty" in dispatcher.run("--secret=A=@/dev/stdin", "--sh", "echo {}")["error"]


def test_a_task_that_is_given_up_in_planning_leaves_no_runner(dispatcher):
    os.mkfifo(dispatcher.cwd / "fifo")
    process = dispatcher.start("batch", "-")
    send(process, answers("blocked", secret=["TOKEN=@fifo"], timeout=1))
    assert "does not answer" in next_outcome(process)["error"]
    assert wait_for(lambda: not children(process.pid))
