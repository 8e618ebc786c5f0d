"""docs/examples/compare_pages.py, run as a reader would run it."""

import json
import re
import subprocess
import sys

import pytest
from harness import PATIENCE, REPOSITORY
from models import Fail, call

EXAMPLE = REPOSITORY / "docs/examples/compare_pages.py"
CLIENT = REPOSITORY / "scripts/client"


def source(conversation):
    return re.search(r"http://\S+", conversation.goal)[0]


def fetch(conversation):
    return call("http", url=source(conversation))


def report(conversation):
    pages = [json.loads(result.text).get("body") for result in conversation.results]
    page = next(filter(None, pages), "guessed")
    return json.dumps({"source": source(conversation), "summary": page, "topics": page.split()})


@pytest.fixture
def urls(start_site):
    return [start_site().url("say", text=text) for text in ["Tea kettles", "tea cups"]]


@pytest.fixture
def compare(dispatcher, programs, start_model, urls):
    """Both subagents take the steps. Returns the exit code, the lines and the model."""
    (programs / "dispatcher").symlink_to(dispatcher.binary)

    def run(*steps):
        model = start_model(lambda conversation: steps[conversation.turn](conversation))
        ended = subprocess.run(
            [sys.executable, EXAMPLE, *urls, *model.flags],
            env={**dispatcher.env, "PYTHONPATH": str(CLIENT)},
            cwd=dispatcher.cwd,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert ended.stderr == ""
        return ended.returncode, ended.stdout.splitlines(), model

    return run


def test_two_pages_are_compared(compare, urls):
    code, lines, model = compare(fetch, report)
    assert lines == [
        f"{urls[0]}: Tea kettles",
        f"{urls[1]}: tea cups",
        "both: tea",
        "only first: kettles",
        "only second: cups",
        "two subagents ran: yes",
        "none nested: yes",
        "each read its page and no other: yes",
        "no file changed: yes",
        "the record is complete: yes",
    ]
    assert code == 0 and [list(each.tools) for each in model.conversations] == [["http"]] * 4


@pytest.mark.parametrize(
    "steps",
    [[report], [fetch, lambda asked: call("http", url=f"{source(asked)}+more"), report]],
    ids=["from-memory", "another-page"],
)
def test_the_audit_sees_the_wrong_sources(compare, steps):
    code, lines, _ = compare(*steps)
    failed = [line for line in lines if line.endswith("NO")]
    assert (code, failed) == (1, ["each read its page and no other: NO"])


def test_a_failure_is_reported(compare, urls):
    code, lines, _ = compare(fetch, lambda _: Fail(400))
    assert code == 1 and lines[0].startswith(f"{urls[0]}: failed: ")


def test_it_is_typed(tmp_path):
    words = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={tmp_path}", EXAMPLE]
    env = {"MYPYPATH": str(CLIENT)}
    checked = subprocess.run(words, env=env, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
