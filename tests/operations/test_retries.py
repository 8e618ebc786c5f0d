import signal
from pathlib import Path

import pytest
from events import LINGER, column, finish, next_outcome, send
from harness import wait_for

from .support import CRITICAL, WARNING, answers, counted, echo, pid_of, runs

ATTEMPT = "$(wc -l <runs)"


@pytest.mark.parametrize(
    "code, fields, status",
    [
        ("exit 1", {}, "failed"),
        (f"sleep {LINGER}", {"timeout": "100ms"}, "timeout"),
        (f"sleep {LINGER}", {"idle_timeout": "100ms"}, "stalled"),
        (echo(CRITICAL), {}, "ok"),
        (echo(WARNING), {}, "ok"),
    ],
)
def test_what_is_tried_again(dispatcher, code, fields, status):
    [outcome] = dispatcher.batch(tasks=[counted("a", code, retries=2, retry_delay=0, **fields)])
    assert (outcome["status"], outcome["attempts"]) == (status, 3)


@pytest.mark.parametrize(
    "code, status",
    [("echo {}", "ok"), (":", "no_result"), ("echo '{\"a'", "bad_result"), ("yes", "limit")],
)
def test_what_is_not(dispatcher, code, status):
    [outcome] = dispatcher.batch(tasks=[counted("a", code, retries=2, max_output="1K")])
    assert (outcome["status"], runs(dispatcher)) == (status, ["a"])


@pytest.mark.parametrize(
    "retries, status, attempts", [(1, "failed", 2), (2, "ok", 3), (9, "ok", 3)]
)
def test_attempts_end_at_the_first_success(dispatcher, retries, status, attempts):
    task = counted("a", f"[ {ATTEMPT} = 3 ] && echo {{}}")
    [outcome] = dispatcher.batch("--retries", retries, "--retry-delay", "1ms", tasks=[task])
    assert (outcome["status"], outcome["attempts"]) == (status, attempts)
    assert len(runs(dispatcher)) == attempts


def test_the_error_and_log_are_from_the_last_attempt(dispatcher):
    task = counted("a", f"echo try {ATTEMPT} >&2; exit 1", retries=1, retry_delay=0)
    [outcome] = dispatcher.batch(tasks=[task])
    assert outcome["error"] == "try 2"
    assert dispatcher.call("logs", outcome["log"], "--part", "stderr").stdout == "try 2\n"


def test_an_interrupt_ends_the_delay(dispatcher):
    task = counted("a", "echo $$ >a.pid; exit 1", retries=1, retry_delay=LINGER)
    process = dispatcher.start("batch", "-", "-j2", "--unordered")
    send(process, task)
    attempt = Path(f"/proc/{pid_of(dispatcher, 'a')}")
    wait_for(lambda: not attempt.exists())
    # Time for the attempt to be judged.
    send(process, answers("later"))
    assert next_outcome(process)["id"] == "later"
    process.send_signal(signal.SIGTERM)
    assert column(finish(process), "status") == ["cancelled"]
    assert (process.returncode, runs(dispatcher)) == (128 + signal.SIGTERM, ["a"])
