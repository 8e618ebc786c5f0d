"""Calls that overlap, wait, go unread, or outlast their task."""

import pytest
from events import LINGER, finish, next_outcome, peak_bytes, send, until_exists
from harness import PATIENCE

from .support import ALL_TOOLS, MIB, RAW, result_of, script

FETCH_ALL = {
    "raw": """
        for n, url in enumerate(given): send(n, "http", url=url)
        replies = sorted((receive() for _ in given), key=lambda reply: reply["id"])
        finish([reply["result"] for reply in replies])
    """,
    "python": "subagent.result(subagent.call_many(('http', {'url': u}) for u in subagent.input))",
    "node": "subagent.callMany(subagent.input.map(url => ['http', {url}])).then(subagent.result)",
}
THREADS = """
    from concurrent.futures import ThreadPoolExecutor
    urls = subagent.input
    answers = ThreadPoolExecutor(len(urls)).map(lambda url: subagent.call("http", url=url), urls)
    subagent.result(list(answers))
"""


@pytest.mark.parametrize(
    "kind, code", [*FETCH_ALL.items(), ("python", THREADS)], ids=[*FETCH_ALL, "threads"]
)
def test_100_calls_are_in_flight_at_once(dispatcher, server, kind, code):
    urls = [server.url("gather", count=100, text=n) for n in range(100)]
    answers = result_of(dispatcher.run(ALL_TOOLS, server.grant, *script(kind, code, urls)))
    assert [(a["status"], a["body"]) for a in answers] == [(200, str(n)) for n in range(100)]


def test_calls_beyond_128_wait_their_turn(dispatcher, server):
    words = script("python", FETCH_ALL["python"], [server.url("hold")] * 150)
    process = dispatcher.start("run", ALL_TOOLS, server.grant, *words)
    server.wait_for_requests(128)
    assert len(server.requests) == 128
    server.release.set()
    assert [answer["body"] for answer in result_of(*finish(process))] == ["released"] * 150


def test_replies_that_were_held_back_all_arrive(dispatcher):
    dispatcher.write("big", b"x" * MIB)
    code = """
        for n in range(30): send(n, "read_file", path="big")
        finish([len(receive()["result"]["content"]) for _ in range(30)])
    """
    assert result_of(dispatcher.run(ALL_TOOLS, *script("raw", code))) == [MIB] * 30


@pytest.mark.parametrize("first", ["", "os.close(0)"], ids=["unread", "closed"])
def test_a_script_may_end_without_reading_its_replies(dispatcher, first):
    dispatcher.write("big", b"x" * MIB)
    code = f"{first}\nfor n in range(900): send(n, 'read_file', path='big')\nfinish([1])"
    assert result_of(dispatcher.run(ALL_TOOLS, *script("raw", code))) == [1]


@pytest.mark.parametrize(
    "flood",
    [
        "for n in range(900): send(n, 'read_file', path='big')",
        "for n in range(900): send(n, 'search', path='big', pattern='x' * 2**20)",
        "for n in range(10**6): send(n, 'progress', message='.')",
    ],
    ids=["large-replies", "large-calls", "progress"],
)
def test_unread_replies_neither_stall_nor_bloat_the_dispatcher(dispatcher, flood):
    dispatcher.write("big", b"x" * MIB)
    fill = "for n in range(8): send(n, 'read_file', path='big')"
    code = f"{RAW}\n{fill}\n{flood}\ntime.sleep({LINGER})"
    process = dispatcher.start("batch", ALL_TOOLS, "-")
    send(process, {"code": code, "timeout": 1}, {"code": "echo [1]", "language": "sh"})
    assert next_outcome(process)["status"] == "timeout"
    assert result_of(next_outcome(process)) == [1]
    assert peak_bytes(process.pid) < 100 * MIB


@pytest.mark.parametrize(
    "ending, status", [("echo [1]", "ok"), ("exit 1", "failed"), ("kill -9 $$", "failed")]
)
def test_calls_are_cancelled_when_their_task_ends(dispatcher, server, ending, status):
    code = f""". "$SUBAGENT_SH"; subagent call http '{{"url": "{server.url("hang")}"}}' &\n"""
    # A batch that waits for more tasks, since the dispatcher's exit would hang up too.
    process = dispatcher.start("batch", ALL_TOOLS, server.grant, "-")
    send(process, {"code": code + until_exists("go") + ending, "language": "sh"})
    server.wait_for_requests(1)
    assert not server.hung_up.is_set()
    dispatcher.write("go", "")
    assert next_outcome(process)["status"] == status
    assert server.hung_up.wait(PATIENCE)
    assert process.poll() is None


def test_a_task_is_not_idle_during_a_call_but_is_after_it(dispatcher, server):
    code = f"""
        subagent result "$(subagent call http '{{"url": "{server.url("hold")}"}}')"
        sleep {LINGER}
    """
    words = [ALL_TOOLS, server.grant, "--idle-timeout=1", *script("sh", code)]
    process = dispatcher.start("run", *words)
    server.wait_for_requests(1)
    # The call lasts until a task that started later, with more time, has stalled.
    assert dispatcher.run("--idle-timeout=1.2", "--sh", f"sleep {LINGER}")["status"] == "stalled"
    server.release.set()
    [outcome] = finish(process)
    assert (outcome["status"], outcome["partial"]["body"]) == ("stalled", "released")
