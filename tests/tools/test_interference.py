"""Calls beside other output, other processes and one another."""

import pytest

from .support import ALL_TOOLS, call, result_of, script


def test_another_threads_output_never_lands_inside_a_long_call(dispatcher):
    code = """
    import threading
    done = threading.Event()
    def chatter():
        while not done.is_set():
            print(".", end="", flush=True)
    thread = threading.Thread(target=chatter)
    thread.start()
    written = subagent.call("write_file", path="out", content="x" * 1_000_000)
    done.set()
    thread.join()
    subagent.result(written)
    """
    result_of(dispatcher.run(ALL_TOOLS, "--allow-write=.", *script("python", code)))
    assert (dispatcher.cwd / "out").read_text() == "x" * 1_000_000


@pytest.mark.parametrize(
    "kind, code",
    [
        (
            "python",
            """
            calls = [("http", {"url": "", "body": "x" * 100_000})] * 200
            calls = [("read_file", {"path": "big"})] * 200 + calls
            try:
                subagent.call_many(calls)
            except subagent.ToolError as error:
                subagent.result(error.code)
            """,
        ),
        (
            "node",
            """
            const calls = Array(400).fill(["read_file", { path: "big" }]);
            calls.fill(["http", { url: "", body: "x".repeat(100000) }], 200);
            await subagent.callMany(calls).catch((error) => subagent.result(error.code));
            """,
        ),
    ],
)
def test_many_large_calls_and_replies_do_not_deadlock(dispatcher, kind, code):
    dispatcher.write("big", "x" * 100_000)
    assert result_of(dispatcher.run(ALL_TOOLS, *script(kind, code))) == "invalid_params"


def test_a_child_that_loads_the_helper_cannot_confuse_its_parent(dispatcher):
    dispatcher.write("a", "a")
    dispatcher.write("b", "b")
    code = """
    import subprocess, sys
    child = "import subagent; subagent.call('read_file', path='a')"
    failed = subprocess.run([sys.executable, "-c", child]).returncode
    subagent.result([failed, subagent.call("read_file", path="b")["content"]])
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("python", code))) == [1, "b"]


def test_an_unhealthy_result_after_a_refused_call_is_denied(dispatcher):
    code = """
    try:
        subagent.call("http", url="http://127.0.0.1:1/")
    except Exception:
        subagent.result({"healthy": False})
    """
    outcome = dispatcher.run(ALL_TOOLS, *script("python", code))
    assert (outcome["status"], outcome["hint"]) == ("denied", "--allow-net=127.0.0.1:1")


def test_a_huge_glob_is_refused(dispatcher):
    code = "subagent.result(subagent.call('spawn', code='1', allow_tool=['?' * 400_000]))"
    assert result_of(dispatcher.run(ALL_TOOLS, *script("python", code)))["status"] == "not_started"
    assert call(dispatcher, "spawn", {"code": "print(1)", "allow_tool": ["s*"]})["result"] == 1
