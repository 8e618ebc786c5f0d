import json

import pytest

from .support import refusal

BOTH = "echo {}; printf '\\033[31mred\\033[0m\\a\\n' >&2"


@pytest.mark.parametrize("flags, ending", [([], "exit 1"), (["--keep-logs"], "exit 0")])
def test_a_log_has_both_streams_without_control_codes(dispatcher, flags, ending):
    log = dispatcher.run(*flags, "--sh", f"{BOTH}; {ending}")["log"]
    parts = [dispatcher.call("logs", log, "--part", part).stdout for part in ("stdout", "stderr")]
    assert parts == ["{}\n", "red\n"]
    assert all(part in dispatcher.call("logs", log).stdout for part in parts)


def test_a_plain_success_leaves_no_state(dispatcher):
    assert "log" not in dispatcher.run("--sh", BOTH)
    assert not (dispatcher.state / "state.db").exists()


@pytest.mark.parametrize("part, descriptor", [("stdout", 1), ("stderr", 2)])
def test_a_long_stream_keeps_its_head_and_tail(dispatcher, part, descriptor):
    log = dispatcher.run("--sh", f"seq 100000 >&{descriptor}; exit 1")["log"]
    kept = dispatcher.call("logs", log, "--part", part).stdout
    whole = "".join(f"{n + 1}\n" for n in range(100000))
    assert (kept[:32000], kept[-32000:]) == (whole[:32000], whole[-32000:])
    assert len(kept) < 65 * 1024


def test_an_oversized_result_is_kept_whole(dispatcher):
    outcome = dispatcher.run("--python", "print(list(range(300000)))")
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_result")
    whole = dispatcher.call("logs", outcome["log"], "--part", "result").stdout
    assert json.loads(whole) == list(range(300000))


@pytest.mark.parametrize("command", ["logs", "wait", "stop"])
def test_an_unknown_name_is_refused(dispatcher, command):
    assert "nothing" in refusal(dispatcher.call(command, "nothing"))
