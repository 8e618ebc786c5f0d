"""Faults of Hermes 0.19's `execute_code`, which the dispatcher must not share."""

from events import LINGER, next_outcome, send
from harness import PATIENCE

from .support import ALL_TOOLS, calls, patiently, result_of, script


def test_a_background_child_does_not_empty_the_result(dispatcher):
    dispatcher.write("note", "hello")
    code = f"""
        import subprocess
        subprocess.Popen(["sleep", "{LINGER}"])
        subagent.result(subagent.call("read_file", path="note"))
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("python", code))) == {"content": "hello"}


def test_a_call_does_not_run_on_after_the_time_out(dispatcher, server):
    code = f""". "$SUBAGENT_SH"; subagent call http '{{"url": "{server.url("hang")}"}}'"""
    process = dispatcher.start("batch", ALL_TOOLS, server.grant, "-")

    def attempt(seconds):
        send(process, {"code": code, "language": "sh", "timeout": seconds})
        outcome = next_outcome(process)
        return outcome if server.requests else None

    outcome = patiently(attempt)
    assert outcome["status"] == "timeout"
    assert "subagent.input" not in outcome.get("hint", "")
    assert server.hung_up.wait(PATIENCE)
    assert process.poll() is None


def test_noisy_stderr_does_not_hide_the_exception(dispatcher):
    code = """
        import atexit, sys
        def noise():
            sys.stderr.write("warning: retrying\\n" * 20000)
        noise()
        atexit.register(noise)
        subagent.call("read_file", path="gone")
    """
    assert "not_found: gone" in dispatcher.run(ALL_TOOLS, *script("python", code))["error"]


def test_read_file_adds_nothing_and_is_the_same_twice(dispatcher):
    dispatcher.write("note", "one\ntwo\n")
    answers = calls(dispatcher, [("read_file", {"path": "note"})] * 3)
    assert answers == [{"content": "one\ntwo\n"}] * 3


def test_passing_the_call_cap_is_not_success(dispatcher):
    code = """
        import contextlib, signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for name in "abc":
            with contextlib.suppress(subagent.ToolError):
                subagent.call("write_file", path=name, content="")
        subagent.result({"healthy": True})
    """
    flags = [ALL_TOOLS, "--allow-write=.", "--max-calls=2", "--grace=200ms"]
    outcome = dispatcher.run(*flags, *script("python", code))
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_calls")
    assert "result" not in outcome
    assert sorted(path.name for path in dispatcher.cwd.iterdir()) == ["a", "b"]
