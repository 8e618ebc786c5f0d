"""The `jobs` tool, and what it may see."""

import re

import pytest
from events import until_exists
from harness import wait_for
from serve.support import LINGERS

FAILS = "print('private'); exit(1)"


def lingering(client, watch):
    """A job, and a process of its."""
    job = client.background(code=LINGERS)
    [pid] = wait_for(lambda: client.listed()[job].get("doing")).values()
    return job, watch(pid)


def assert_unseen(client, job, log):
    assert job not in client.listed()
    for action, name in [("list", job), ("wait", job), ("stop", job), ("logs", log)]:
        unknown = client.reply(client.begin("jobs", action=action, id="0000000000"))
        text, is_error = client.reply(client.begin("jobs", action=action, id=name))
        assert (text.replace(name, "0000000000"), is_error) == unknown
        assert is_error or action == "list"


def test_list_and_wait(dispatcher, connect):
    client = connect()
    assert client.jobs("list") == "no jobs"
    job = client.background(code=f"{until_exists('released')}echo [1]", language="sh")
    waiting = client.begin("jobs", action="wait", id=job)
    assert client.listed()[job]["state"] == "running"
    dispatcher.write("released", "")
    outcome = client.outcome(waiting)
    assert outcome["result"] == [1]
    assert client.wait(job) == outcome
    assert client.listed()[job]["state"] == "done"


def test_jobs_do_not_keep_a_call_waiting(connect, watch):
    client = connect("-j1")
    _, process = lingering(client, watch)
    assert client.run(code="print([1])")["result"] == [1]
    assert process.alive()


def test_stop_kills_a_job(connect, watch):
    client = connect()
    job, process = lingering(client, watch)
    assert "cancelled" in client.jobs("stop", id=job)
    assert not process.alive()
    assert client.wait(job)["status"] == "cancelled"


def test_a_cancelled_wait_leaves_the_job(connect, watch):
    client = connect()
    job, process = lingering(client, watch)
    client.cancel(client.begin("jobs", action="wait", id=job))
    assert client.listed()[job]["state"] == "running"
    assert process.alive()


def test_a_closed_stdin_cancels_jobs_and_keeps_what_finished(connect, watch):
    client = connect()
    finished = client.background(code=FAILS)
    outcome = client.wait(finished)
    job, process = lingering(client, watch)
    client.begin("jobs", action="wait", id=job)
    client.finish()
    assert not process.alive()

    again = connect()
    assert again.wait(finished) == outcome
    assert "private" in again.jobs("logs", id=outcome["log"])
    assert again.wait(job)["status"] == "cancelled"


def test_the_list_is_the_newest_thirty(connect):
    client = connect()
    jobs = [client.background(code="echo {}", language="sh") for _ in range(32)]
    assert list(client.listed()) == jobs[2:]


def test_a_log_comes_in_bounded_pages(dispatcher, connect):
    client = connect()
    log = client.run(code="for n in range(3000): print(n, '語' * 5)\nexit(1)")["log"]
    pages, offset = [], 0
    while offset is not None:
        text = client.jobs("logs", id=log, offset=offset)
        assert len(text.encode()) < 8300
        more = re.search(r"\n\[\d+ more bytes: continue with offset (\d+)\]\Z", text)
        pages.append(text[: more.start()] if more else text)
        offset = more and int(more[1])
    assert len(pages) > 5
    assert "".join(pages) == dispatcher.call("logs", log).stdout
    assert "bytes" in client.refusal("jobs", action="logs", id=log, offset=2**64 - 1)


def test_bad_arguments_are_explained_to_the_model(connect):
    client = connect()
    assert "action" in client.refusal("jobs")
    assert "wait" in client.refusal("jobs", action="await")
    assert "offset" in client.refusal("jobs", action="logs", id="x", offset=-1)
    for action in ["wait", "stop", "logs"]:
        assert "`id`" in client.refusal("jobs", action=action)


def test_the_users_own_runs_in_the_same_directory_are_unseen(dispatcher, connect):
    log = dispatcher.run("--python", FAILS)["log"]
    job = dispatcher.run("--background", "--sh", f"{until_exists('released')}echo [1]")["job"]
    for _ in range(2):
        client = connect()
        assert_unseen(client, job, log)
        client.finish()
    dispatcher.write("released", "")
    assert dispatcher.lines("wait", job)[0]["result"] == [1]


@pytest.mark.parametrize("other", ["work/inner", "work-2", "."])
def test_another_workspace_is_unseen(dispatcher, connect, watch, other):
    for name in ["work", other]:
        (dispatcher.cwd / name).mkdir(parents=True, exist_ok=True)
    owner = connect("--cwd=work")
    log = owner.run(code=FAILS)["log"]
    job, process = lingering(owner, watch)
    assert_unseen(connect(cwd=dispatcher.cwd / other), job, log)
    assert process.alive()
    owner.finish()
    assert_unseen(connect("--cwd", other), job, log)


def test_a_workspace_is_the_same_by_any_path_and_the_user_sees_it(dispatcher, connect):
    dispatcher.write("work/inner/file", "")
    (dispatcher.cwd / "link").symlink_to("work")
    owner = connect(cwd=dispatcher.cwd / "work")
    job = owner.background(code=FAILS, cwd="inner")
    log = owner.wait(job)["log"]
    twin = connect("--cwd=link")
    assert list(twin.listed()) == [line["job"] for line in dispatcher.lines("jobs")] == [job]
    assert twin.jobs("logs", id=log) == dispatcher.call("logs", log).stdout


def test_a_script_cannot_read_the_state(dispatcher, connect):
    client = connect("--read=machine")
    client.run(code=FAILS)
    assert client.run(code=f"open('{dispatcher.state}/state.db')")["status"] == "denied"
