import signal

import pytest
from events import column, finish

from .support import WARNING, counted, echo, held, manifest, pid_of, refusal, release, runs


def resume(dispatcher, *tasks, name="nightly", flags=()):
    return dispatcher.batch(manifest(dispatcher, *tasks), "-j1", "--resume", name, *flags)


def test_only_healthy_outcomes_stand(dispatcher):
    tasks = [counted("a", "echo [$$]"), counted("b", "exit 1"), counted("c", echo(WARNING))]
    first, second = resume(dispatcher, *tasks), resume(dispatcher, *tasks)
    assert column(first + second, "resumed") == [None, None, None, True, None, None]
    assert second[0] == {**first[0], "resumed": True, "finished_at": second[0]["finished_at"]}
    assert runs(dispatcher) == list("abcbc")


def test_tasks_may_be_added_removed_and_reordered(dispatcher):
    resume(dispatcher, *map(counted, "abc"))
    assert column(resume(dispatcher, *map(counted, "dca")), "id") == list("dca")
    assert runs(dispatcher) == list("abcd")


def test_another_name_starts_afresh(dispatcher):
    for name in ("one", "two", "one"):
        resume(dispatcher, counted("a"), name=name)
    assert runs(dispatcher) == ["a", "a"]


@pytest.mark.parametrize(
    "change, count",
    [
        ({"id": "b"}, 2),
        ({"args": ["x"]}, 2),
        ({"input": 1}, 2),
        ({"env": ["A=1"]}, 2),
        ({"adapter": "exit"}, 2),
        ({"schema": {"type": "object"}}, 2),
        ({"secret": ["OTHER=decoy-one"]}, 2),
        ({"secret": ["TOKEN=decoy-two"]}, 1),
        ({"timeout": 50, "memory": "2G", "retries": 1}, 1),
        ({"allow_read": ["."]}, 1),
    ],
    ids=str,
)
def test_a_task_runs_again_if_what_it_does_has_changed(dispatcher, change, count):
    task = counted("a", secret=["TOKEN=decoy-one"])
    resume(dispatcher, task)
    resume(dispatcher, {**task, **change})
    assert len(runs(dispatcher)) == count


def test_an_edited_script_runs_again(dispatcher):
    for number, resumed in [(1, None), (1, True), (2, None)]:
        dispatcher.write("a.sh", f"echo [{number}]")
        [outcome] = resume(dispatcher, {"script": "a.sh"})
        assert (outcome["result"], outcome.get("resumed")) == ([number], resumed)


def test_identical_tasks_are_each_work_of_their_own(dispatcher):
    for count in (2, 3):
        dispatcher.batch("--resume=r", tasks=[counted("a")] * count)
        assert len(runs(dispatcher)) == count


@pytest.fixture
def halfway(dispatcher):
    tasks = [counted("a"), held("b"), counted("c")]
    process = dispatcher.start("batch", manifest(dispatcher, *tasks), "-j1", "--resume=nightly")
    pid_of(dispatcher, "b")
    return process, tasks


def test_a_task_whose_owner_died_runs_again_only_when_asked(dispatcher, halfway):
    process, tasks = halfway
    process.kill()
    finish(process)
    release(dispatcher)
    for _ in range(2):
        outcomes = resume(dispatcher, *tasks)
        assert column(outcomes, "status") == ["ok", "unknown", "ok"]
        assert (outcomes[1]["hint"], runs(dispatcher)) == ("--retry-unknown", list("abc"))
    assert column(resume(dispatcher, *tasks, flags=["--retry-unknown"]), "status") == ["ok"] * 3
    assert runs(dispatcher) == list("abcb")


def test_a_cancelled_task_runs_again(dispatcher, halfway):
    process, tasks = halfway
    process.send_signal(signal.SIGTERM)
    finish(process)
    release(dispatcher)
    assert column(resume(dispatcher, *tasks), "status") == ["ok"] * 3
    assert runs(dispatcher) == list("abbc")


def test_one_run_at_a_time_has_a_name(dispatcher, halfway):
    assert "nightly" in refusal(dispatcher.call("batch", "tasks.json", "--resume=nightly"))
    assert runs(dispatcher) == list("ab")


def test_retry_unknown_needs_resume(dispatcher):
    done = dispatcher.call("batch", manifest(dispatcher, counted("a")), "--retry-unknown")
    assert "--resume" in refusal(done)


def test_a_script_of_the_same_name_and_text_elsewhere_is_other_work(dispatcher):
    scripts = [dispatcher.write(f"{place}/run.sh", "echo {}") for place in "ab"]
    for script in scripts:
        [outcome] = dispatcher.batch("--resume=r", script)
        assert "resumed" not in outcome
    assert dispatcher.batch("--resume=r", scripts[0])[0]["resumed"]


def test_the_value_of_a_passed_variable_tells_tasks_apart(dispatcher):
    script = dispatcher.write("run.sh", "echo {}")
    runs = [dispatcher.batch("--resume=r", "--env=T", script, env={"T": t}) for t in "aba"]
    assert ["resumed" in outcome for [outcome] in runs] == [False, False, True]


def test_editing_an_unknown_task_does_not_run_it_again(dispatcher):
    script = dispatcher.write("run.sh", "kill -KILL $PPID; sleep 20")
    assert dispatcher.batch("--resume=r", "--no-sandbox", script)[0]["status"] == "unknown"
    script.write_text("echo {}")
    assert dispatcher.batch("--resume=r", script)[0]["status"] == "unknown"
    assert dispatcher.batch("--resume=r", "--retry-unknown", script)[0]["status"] == "ok"
    script.write_text("echo []")
    assert dispatcher.batch("--resume=r", script)[0]["result"] == []
