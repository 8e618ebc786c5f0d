"""--each, --only, --fail-fast, --deadline, --only-problems, --lock and --config."""

import pytest
from events import LINGER, column, finish, next_outcome, send, until_exists
from harness import parse

from .support import (
    CRITICAL,
    WARNING,
    answers,
    counted,
    echo,
    held,
    manifest,
    pid_of,
    refusal,
    release,
    runs,
    sh,
)


@pytest.mark.parametrize("source", ["targets", "-"])
def test_each_line_is_the_last_argument(dispatcher, source):
    lines = ["db1", "two words", "$(false); *", "--flag"]
    text = "\r\n\n".join(lines)
    dispatcher.write("targets", text.encode())
    task = sh("ping", 'printf "%s," "$@"', args=["first"], adapter="text")
    outcomes = dispatcher.batch(manifest(dispatcher, task), "--each", source, stdin=text)
    assert column(outcomes, "id") == [f"ping:{line}" for line in lines]
    assert column(outcomes, "result") == [{"text": f"first,{line},"} for line in lines]


@pytest.mark.parametrize(
    "globs, chosen",
    [(["db"], ["db"]), (["db*"], ["db", "db-2"]), (["web", "db-?"], ["db-2", "web"])],
)
def test_only_runs_the_matching_ids(dispatcher, globs, chosen):
    tasks = manifest(dispatcher, *map(counted, ["db", "db-2", "web"]))
    outcomes = dispatcher.batch(tasks, *(f"--only={glob}" for glob in globs))
    assert column(outcomes, "id") == sorted(runs(dispatcher)) == chosen


@pytest.mark.parametrize("flag", ["--only=other", "--each=empty", "--each=missing"])
def test_choosing_no_task_is_not_healthy(dispatcher, flag):
    dispatcher.write("empty", b"\n")
    refusal(dispatcher.call("batch", manifest(dispatcher, counted("a")), flag))
    assert runs(dispatcher) == []


@pytest.mark.parametrize(
    "code, exit_code", [("exit 1", 2), (echo(CRITICAL), 2), (echo(WARNING), 1)]
)
def test_fail_fast_cancels_the_running_and_the_queued(dispatcher, code, exit_code):
    bad = sh("bad", until_exists("slow.pid") + code)
    tasks = manifest(dispatcher, answers("good"), held("slow"), bad, counted("queued"))
    done = dispatcher.call("batch", tasks, "-j", 2, "--fail-fast")
    good, slow, _, queued = column(parse(done.stdout), "status")
    assert (good, slow, queued) == ("ok", "cancelled", "cancelled")
    assert (done.returncode, runs(dispatcher)) == (exit_code, ["slow"])


def test_a_deadline_cancels_the_running_and_the_queued(dispatcher):
    tasks = manifest(dispatcher, sh("slow", f"sleep {LINGER}"), counted("queued"))
    done = dispatcher.call("batch", tasks, "-j", 1, "--deadline", "200ms")
    assert column(parse(done.stdout), "status") == ["cancelled"] * 2
    assert (done.returncode, runs(dispatcher)) == (3, [])


def test_a_deadline_ends_a_stream_that_stays_open(dispatcher):
    assert dispatcher.start("batch", "-", "--deadline", "100ms").wait(LINGER) == 3


@pytest.mark.parametrize("flag", ["--fail-fast", f"--deadline={LINGER}"])
def test_a_healthy_batch_is_not_cut_short(dispatcher, flag):
    outcomes = dispatcher.batch(flag, "-j", 1, tasks=[answers("a"), answers("b")])
    assert column(outcomes, "status") == ["ok", "ok"]


@pytest.mark.parametrize("name", ["jsonl", "json", "table", "junit", "tap", "nagios", "prometheus"])
def test_only_problems(dispatcher, name):
    tasks = manifest(dispatcher, answers("calm"), answers("loud", WARNING))
    words = ["batch", tasks, "--only-problems", "--format", name, "--output", "jsonl=all"]
    silent = dispatcher.call(*words, "--only", "calm")
    assert (silent.returncode, silent.stdout, silent.stderr) == (0, "", "")
    done = dispatcher.call(*words)
    assert (done.returncode, "loud" in done.stdout, "calm" in done.stdout) == (1, True, False)
    assert column(parse((dispatcher.cwd / "all").read_text()), "id") == ["calm", "loud"]


@pytest.mark.parametrize("name, ending", [("nightly", "finishes"), ("../a b/é", "is killed")])
def test_a_lock_is_held_until_its_run_ends(dispatcher, name, ending):
    holder = dispatcher.start("batch", manifest(dispatcher, held("first")), "--lock", name)
    pid_of(dispatcher, "first")
    second = manifest(dispatcher, counted("second"), name="second.json")
    assert name in refusal(dispatcher.call("batch", second, "--lock", name))
    refusal(dispatcher.call("run", "--lock", name, "--sh", "echo {}"))
    assert dispatcher.run("--lock", "other", "--sh", "echo {}")["status"] == "ok"
    assert runs(dispatcher) == ["first"]
    if ending == "finishes":
        release(dispatcher)
    else:
        holder.kill()
    finish(holder)
    assert column(dispatcher.batch(second, "--lock", name), "status") == ["ok"]


def test_a_background_job_holds_its_lock(dispatcher, jobs):
    job = jobs.start(held("a"), flags=["--lock", "x"])
    refusal(dispatcher.call("run", "--background", "--lock", "x", "--sh", "echo {}"))
    dispatcher.call("stop", job)
    assert dispatcher.run("--lock", "x", "--sh", "echo {}")["status"] == "ok"


@pytest.mark.parametrize(
    "flags, env, seen",
    [
        ([], {}, ""),
        (["--config", "dispatcher.toml"], {}, "config"),
        ([], {"DISPATCHER_CONFIG": "dispatcher.toml"}, "config"),
        (["--config", "dispatcher.toml"], {"DISPATCHER_CONFIG": "missing"}, "config"),
        (["--config", "dispatcher.toml", "--env", "FROM=flag"], {}, "flag"),
    ],
)
def test_a_configuration_is_loaded_only_when_named(dispatcher, flags, env, seen):
    dispatcher.write("dispatcher.toml", '[defaults]\nenv = ["FROM=config"]')
    assert dispatcher.run(*flags, "--sh", 'echo "[\\"$FROM\\"]"', env=env)["result"] == [seen]


def test_a_configuration_is_weakest_and_its_paths_start_beside_it(dispatcher):
    config = dispatcher.write("etc/c.toml", '[defaults]\nadapter = "exit"\nallow_write = ["."]')
    tasks = """
        defaults.adapter = "text"
        task = [{ language = "sh", code = "touch etc/made && printf made" }]
    """
    [outcome] = dispatcher.batch(dispatcher.write("tasks.toml", tasks), "--config", config)
    assert outcome["result"] == {"text": "made"}


def test_a_mistake_in_the_configuration_is_located(dispatcher):
    dispatcher.write("c.toml", "[defaults]\ntimout = 1")
    message = refusal(dispatcher.call("run", "--config", "c.toml", "--sh", "echo {}"))
    assert "c.toml:2" in message and "`timeout`" in message


def test_a_deadline_that_leaves_stdin_unread_is_not_a_success(dispatcher):
    process = dispatcher.start("batch", "--deadline=100ms", "-")
    assert '"cancelled"' in process.stdout.read()
    assert process.wait() == 3


# It times out before the deadline and is still in its grace then, so the deadline cancels nothing.
OVERDUE = sh("overdue", f"trap '' TERM; sleep {LINGER}", timeout="500ms", grace="2s")


@pytest.mark.parametrize("source", ["tasks.json", "-"])
def test_a_deadline_adds_no_outcome_once_every_task_has_been_read(dispatcher, source):
    manifest(dispatcher, OVERDUE)
    process = dispatcher.start("batch", "-j1", "--deadline=1500ms", source)
    send(process, OVERDUE)
    assert column(finish(process), "id") == ["overdue"]


@pytest.mark.parametrize(
    "task",
    [answers("ended"), OVERDUE, sh("running", f"sleep {LINGER}")],
    ids=lambda task: task["id"],
)
def test_a_deadline_reports_an_open_stdin_unless_it_cancelled_a_task(dispatcher, task):
    process = dispatcher.start("batch", "--deadline=1500ms", "-")
    send(process, task)
    first = next_outcome(process)
    process.wait(LINGER)
    added = [(outcome["id"], outcome["status"]) for outcome in finish(process)]
    assert added == ([] if first["status"] == "cancelled" else [("stdin", "cancelled")])


def test_a_mistyped_only_is_reported_beside_the_tasks_that_match(dispatcher):
    script = dispatcher.write("disk.sh", "echo {}")
    outcomes = dispatcher.batch("--only=disk", "--only=laod", script)
    assert [(o["id"], o["status"]) for o in outcomes] == [("disk", "ok"), ("laod", "not_started")]


def test_words_after_two_dashes_go_before_each_target(dispatcher):
    script, targets = dispatcher.write("t.sh", 'echo "[$1,$2]"'), dispatcher.write("list", "2\n")
    assert dispatcher.batch("--each", targets, script, "--", "1")[0]["result"] == [1, 2]
