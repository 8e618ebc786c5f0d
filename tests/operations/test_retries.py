import signal

import pytest
from events import LINGER, finish
from harness import wait_for

from .support import CRITICAL, WARNING, counted, echo, manifest, runs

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
    task = counted("a", "exit 1", retries=1, retry_delay=LINGER)
    process = dispatcher.start("batch", manifest(dispatcher, task))
    wait_for(lambda: runs(dispatcher))
    process.send_signal(signal.SIGTERM)
    assert len(finish(process)) == 1
    assert (process.returncode, runs(dispatcher)) == (128 + signal.SIGTERM, ["a"])
