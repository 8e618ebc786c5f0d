import pytest
from events import column

from .support import answers, held, refusal, release, sql

DAY = 24 * 3600
# Three large logs fit, and four do not.
SIZE = {"DISPATCHER_STATE_SIZE": "1100K"}
LARGE = "printf '[\"%0250000d\"]' 0"


def large_log(dispatcher, env=SIZE):
    return dispatcher.run("--max-result=1K", "--sh", LARGE, env=env)["log"]


def kept(dispatcher):
    """Asking the dispatcher would count as fetching."""
    return {name for [name] in sql(dispatcher.state, "SELECT name FROM record")}


def test_what_was_fetched_goes_first_and_then_the_oldest(dispatcher):
    first, second, third = (large_log(dispatcher) for _ in range(3))
    assert kept(dispatcher) == {first, second, third}
    dispatcher.call("logs", third)
    fourth = large_log(dispatcher)
    assert kept(dispatcher) == {first, second, fourth}
    fifth = large_log(dispatcher)
    assert kept(dispatcher) == {second, fourth, fifth}
    assert "expired" in refusal(dispatcher.call("logs", first))


def test_a_fetched_job_goes_before_logs_and_logs_before_unfetched_work(dispatcher, jobs):
    dispatcher.batch("--resume=batch", tasks=[answers("a")])
    unfetched = jobs.start(answers("a"))
    dispatcher.call("stop", unfetched)
    logs = [large_log(dispatcher) for _ in range(3)]
    dispatcher.call("wait", jobs.launch("run", "--sh", LARGE))
    logs.append(large_log(dispatcher))
    assert kept(dispatcher) == {"batch", unfetched, *logs[1:]}


def test_work_in_progress_stays(dispatcher, jobs):
    job = jobs.start(held("a"), flags=["--resume=batch"])
    sql(dispatcher.state, "UPDATE record SET touched_at = 0")
    log = large_log(dispatcher, env={"DISPATCHER_STATE_SIZE": "1"})
    assert kept(dispatcher) == {job, "batch", log}
    release(dispatcher)
    assert column(dispatcher.lines("wait", job), "status") == ["ok"]


@pytest.mark.parametrize(
    "fetched, days, stays",
    [(True, 6, True), (True, 8, False), (False, 89, True), (False, 91, False)],
)
def test_age(dispatcher, fetched, days, stays):
    log = dispatcher.run("--sh", "exit 1")["log"]
    if fetched:
        dispatcher.call("logs", log)
    sql(dispatcher.state, "UPDATE record SET touched_at = touched_at - ?", days * DAY)
    dispatcher.run("--sh", "exit 1")
    assert (log in kept(dispatcher)) == stays


def test_the_file_stops_growing(dispatcher):
    tasks = [{"language": "sh", "code": LARGE, "max_result": "1K"}] * 20
    assert all(column(dispatcher.batch(tasks=tasks, env=SIZE), "log"))
    assert sum(path.stat().st_size for path in dispatcher.state.glob("state.db*")) < 2 << 20


def test_a_log_never_evicts_work_that_nobody_has_seen(dispatcher):
    dispatcher.batch("--resume=batch", tasks=[answers("a")])
    log = large_log(dispatcher, env={"DISPATCHER_STATE_SIZE": "1"})
    assert kept(dispatcher) == {"batch", log}
