"""What an outcome says when the script goes wrong."""

import json
import unicodedata

import pytest

CAUSES = {
    "python exception": (
        "job.py",
        """
        import atexit, sys
        atexit.register(print, "error count: 0", file=sys.stderr)
        {}["quota"]
        """,
        "KeyError: 'quota' (job.py:3)",
    ),
    "python chained exception": (
        "job.py",
        """
        try:
            1 / 0
        except ZeroDivisionError as error:
            raise LookupError("no samples") from error
        """,
        "LookupError: no samples (job.py:4)",
    ),
    "python exception in a library": ("job.py", "import json\njson.loads('')", "JSONDecodeError"),
    "python message of two lines": ("job.py", "raise OSError('no route\\nat all')", "no route"),
    "python syntax": ("job.py", "def (:", "SyntaxError"),
    "python exit message": ("job.py", "raise SystemExit('queue is full')", "queue is full"),
    "node exception": ("job.js", "throw new RangeError('too far')", "RangeError: too far"),
    "node rejection": ("job.mjs", "await Promise.reject(new Error('gave up'))", "Error: gave up"),
    "node missing module": ("job.js", "require('./absent')", "Cannot find module './absent'"),
    "shell missing command": ("job.sh", "set -ex; absent-tool", "absent-tool: command not found"),
    "error line before chatter": (
        "job.sh",
        "{ echo 'error: first'; echo 'error: second'; echo 'tidying up'; } >&2; exit 1",
        "error: second",
    ),
    "error line amid a flood": (
        "job.sh",
        "{ seq 300000; echo 'FATAL: out of inodes'; seq 300000; } >&2; exit 1",
        "FATAL: out of inodes",
    ),
    "last line": ("job.sh", r"printf 'one\nusage: job N\n\n' >&2; exit 1", "usage: job N"),
    "unfinished line": ("job.sh", "printf 'no luck' >&2; exit 1", "no luck"),
    "silence": ("job.sh", "exit 42", "42"),
}


@pytest.mark.parametrize("name, script, cause", list(CAUSES.values()), ids=list(CAUSES))
def test_the_error_states_the_cause(dispatcher, name, script, cause):
    dispatcher.write(name, script)
    outcome = dispatcher.run(name)
    assert outcome["status"] == "failed"
    assert cause in outcome["error"]


@pytest.mark.parametrize("code", [1, 3, 126, 127, 137, 255])
def test_a_non_zero_exit_fails_whatever_was_printed(dispatcher, code):
    done = dispatcher.call("run", "--sh", f"""echo '{{"healthy":true}}'; exit {code}""")
    outcome = json.loads(done.stdout)
    assert (outcome["status"], outcome["exit_code"], done.returncode) == ("failed", code, 2)
    assert outcome["partial"] == {"healthy": True}
    assert not {"result", "signal"} & set(outcome)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGSEGV", "SIGPIPE", "SIGINT", "SIGHUP"])
def test_a_signal_is_named(dispatcher, name):
    outcome = dispatcher.run("--sh", f"ulimit -c 0; kill -s {name} $$; echo [1]")
    assert (outcome["status"], outcome["signal"]) == ("failed", name)
    assert "exit_code" not in outcome


@pytest.mark.parametrize(
    "stdout, partial",
    [
        ("[1]\n[2]\ntext\n", [2]),
        ('[1]\n{"cut":', [1]),
        ("[1]\n2\n", [1]),
        ('{\n "a": 1\n}\n', {"a": 1}),
        ("2\n", None),
        ("", None),
    ],
)
def test_partial_is_the_last_whole_object_or_array(dispatcher, stdout, partial):
    dispatcher.write("stdout", stdout)
    outcome = dispatcher.run("--sh", "cat stdout; exit 1")
    assert (outcome["status"], outcome.get("partial")) == ("failed", partial)


def test_partial_survives_a_python_that_never_flushed(dispatcher):
    code = "import os; print([1]); os.kill(os.getpid(), 9)"
    assert dispatcher.run("--python", code).get("partial") == [1]


@pytest.fixture
def error_from(dispatcher):
    def run(stderr, *flags):
        dispatcher.write("stderr", stderr)
        return dispatcher.run(*flags, "--sh", "cat stderr >&2; exit 1")["error"]

    return run


def test_the_error_holds_no_control_codes(error_from):
    error = error_from(
        b"\x1b]0;title\x07\x1b[31merror:\x1b[0m bad\t\x00\x08\x7f\xc2\x9b\xff end\r\n"
    )
    assert error.startswith("error: bad") and error.endswith("end")
    assert "Cc" not in map(unicodedata.category, error)


@pytest.mark.parametrize(
    "letter, flags, most",
    [("x", [], 200), ("é", ["--error-chars", 30], 30), ("🌍", ["--error-chars", 2000], 2000)],
)
def test_the_error_is_cut_by_characters(error_from, letter, flags, most):
    assert error_from(letter * most, *flags) == letter * most
    cut = error_from(letter * (most + 1), *flags)
    assert len(cut) <= most
    assert cut.startswith(letter * (most - 3))


LONG_NAME = "x" * 240
# One length below the default of 200, and one above it.
error_lengths = pytest.mark.parametrize("most", [20, 230])


@error_lengths
@pytest.mark.parametrize(
    "task",
    [{"id": "a", "script": f"{LONG_NAME}.py"}, {"code": "", "id": "a", "timeout": LONG_NAME}],
    ids=["missing script", "bad line"],
)
def test_error_chars_applies_to_a_task_that_cannot_start(dispatcher, task, most):
    [outcome] = dispatcher.batch("--error-chars", most, tasks=[task])
    assert outcome["status"] == "not_started"
    assert most - 10 < len(outcome["error"]) <= most


@error_lengths
def test_error_chars_applies_to_a_cancelled_task(dispatcher, most):
    tasks = [{"id": LONG_NAME, "code": "exit(1)"}, {"id": "queued", "code": "print(1)"}]
    manifest = dispatcher.write("tasks.json", json.dumps(tasks))
    _, queued = dispatcher.batch("--error-chars", most, "-j1", "--fail-fast", manifest)
    assert queued["status"] == "cancelled"
    assert most - 10 < len(queued["error"]) <= most


@pytest.mark.parametrize("ending", ["exit 1", "kill $$", "exit 0", "sleep 20"])
def test_no_error_chars_keeps_stderr_out(dispatcher, ending):
    code = f"echo 'error: private words' >&2; {ending}"
    outcome = dispatcher.run("--error-chars", 0, "--idle-timeout", "500ms", "--sh", code)
    assert outcome["status"] != "ok"
    assert "private" not in json.dumps(outcome)


@pytest.mark.parametrize(
    "words, named",
    [
        (["absent.py"], "absent.py"),
        (["./absent"], "absent"),
        (["orphan.py"], "/absent/python"),
        (["through-env"], "absent-language"),
        (["notes.txt"], "notes.txt"),
        (["./folder"], "folder"),
        (["--cwd", "nowhere", "true"], "nowhere"),
    ],
)
def test_what_cannot_start_is_named(dispatcher, words, named):
    dispatcher.write("orphan.py", "#!/absent/python\nprint(1)")
    dispatcher.write("through-env", "#!/usr/bin/env absent-language\n")
    dispatcher.write("notes.txt", "echo 1")
    dispatcher.write("folder/file", "")
    done = dispatcher.call("run", *words)
    outcome = json.loads(done.stdout)
    assert (outcome["status"], done.returncode) == ("not_started", 3)
    assert named in outcome["error"]
