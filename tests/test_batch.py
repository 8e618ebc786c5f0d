"""Many tasks: sources, order, concurrency and cost."""

import json
import os

import pytest
from events import column, finish, next_outcome, peak_bytes, send, until_exists
from harness import parse


def shell(code, **fields):
    return {"language": "sh", "code": code, **fields}


def echo(value, **fields):
    return {"script": "echo", "args": [json.dumps(value)], **fields}


def test_sources_of_every_kind_run_in_the_order_given(dispatcher):
    dispatcher.write("one.sh", "echo 1")
    dispatcher.write("folder/b.js", "console.log(3)")
    dispatcher.write("folder/a.py", "print(2)")
    dispatcher.write("m.toml", '[[task]]\nscript = "echo"\nargs = ["4"]')
    dispatcher.write("object.json", json.dumps({"defaults": {}, "task": [echo(5)]}))
    dispatcher.write("array.json", json.dumps([echo(6)]))
    dispatcher.write("m.jsonl", json.dumps(echo(8)))
    sources = ["one.sh", "folder", "m.toml", "object.json", "array.json", "-", "m.jsonl"]
    outcomes = dispatcher.batch(*sources, stdin=json.dumps(echo(7)))
    assert column(outcomes, "result") == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_directory_gives_only_its_scripts(dispatcher):
    for name in ["a.sh", ".hidden.sh", "a.sh~", "README.md", "data.json", "lib/helper.sh"]:
        dispatcher.write(f"checks/{name}", "echo 1")
    dispatcher.write("checks/b", "#!/bin/sh\necho 1")
    assert column(dispatcher.batch("checks"), "id") == ["a", "b"]


def test_repeated_ids_are_numbered(dispatcher):
    for name in ["disk.sh", "other/disk.sh", "disk-2.sh"]:
        dispatcher.write(name, "echo 1")
    assert column(dispatcher.batch("disk.sh", "other"), "id") == ["disk", "disk-2"]
    ids = column(dispatcher.batch("disk.sh", "disk-2.sh", "other", "disk.sh"), "id")
    assert len(set(ids)) == 4


@pytest.mark.parametrize("flags, ids", [([], "abcd"), (["--unordered"], "bcda")])
def test_a_slow_task_keeps_no_other_from_starting(dispatcher, flags, ids):
    tasks = [shell(until_exists("last") + "echo 1", id="a"), echo(1, id="b"), echo(1, id="c")]
    process = dispatcher.start("batch", "-j", 2, "--allow-write", ".", *flags, "-")
    send(process, *tasks, shell("echo 1" if flags else "touch last; echo 1", id="d"))
    outcomes = [next_outcome(process) for _ in range(3)]
    dispatcher.write("last", "")
    outcomes += finish(process)
    assert column(outcomes, "id") == list(ids)
    assert column(outcomes, "status") == ["ok"] * 4


def test_large_results_wait_behind_a_slow_task_in_little_memory(dispatcher):
    dispatcher.write("large", json.dumps("x" * 900_000))
    tasks = [shell(until_exists("last") + "echo 1")]
    tasks += [{"script": "cat", "args": ["large"], "id": str(n)} for n in range(60)]
    process = dispatcher.start("batch", "-j", 2, "--allow-write", ".", "-")
    send(process, *tasks, shell("touch last; echo 1"))
    assert next_outcome(process)["status"] == "ok"
    assert peak_bytes(process.pid) < 24 << 20
    *large, _ = finish(process)
    assert column(large, "id") == [str(n) for n in range(60)]
    assert set(column(large, "result")) == {"x" * 900_000}


@pytest.mark.parametrize(
    "flood",
    ["yes '{\"n\":1}'", "cat /dev/zero", "yes '[' | tr -d '\\n'", "yes 'error: again'"],
    ids=["documents", "one line", "brackets", "errors"],
)
def test_output_streams_through_in_constant_memory(dispatcher, flood):
    process = dispatcher.start("batch", "--stats", "-")
    send(process, shell(f"{flood} | head -c 40M | tee /dev/fd/2", sandbox=False))
    assert next_outcome(process)["stats"]["stdout_bytes"] == 40 << 20
    assert peak_bytes(process.pid) < 24 << 20


def test_an_oversized_result_reaches_its_log_without_being_held_in_memory(dispatcher):
    process = dispatcher.start("batch", "-")
    send(process, shell("""printf '["'; head -c 60MB /dev/zero | tr '\\0' x; echo '"]'"""))
    outcome = next_outcome(process)
    assert (outcome["status"], outcome["limit"]) == ("limit", "max_result")
    peak = peak_bytes(process.pid)
    [kept] = json.loads(dispatcher.call("logs", outcome["log"], "--part", "result").stdout)
    assert (len(kept), kept.count("x")) == (60_000_000, 60_000_000)
    assert peak < 64 << 20


def test_a_long_stream_keeps_memory_and_descriptors_flat(dispatcher):
    process = dispatcher.start("batch", "-j", 2, "-")
    descriptors, memory = [], []
    for _ in range(10):
        send(process, *[echo(1)] * 200)
        assert {next_outcome(process)["status"] for _ in range(200)} == {"ok"}
        descriptors.append(len(os.listdir(f"/proc/{process.pid}/fd")))
        memory.append(peak_bytes(process.pid))
    assert descriptors[-1] <= descriptors[0] + 8
    assert memory[-1] <= memory[0] + (2 << 20)


@pytest.mark.parametrize("flags, together", [([], 8), (["-j", 12], 12)])
def test_that_many_tasks_run_at_once(dispatcher, flags, together):
    everyone = "".join(until_exists(n) for n in range(together))
    tasks = [shell(f"touch {n}; {everyone} echo 1") for n in range(together)]
    outcomes = dispatcher.batch("--allow-write", ".", *flags, tasks=tasks)
    assert column(outcomes, "status") == ["ok"] * together


@pytest.mark.parametrize("jobs", [1, 3])
def test_no_more_than_that_many_run_at_once(dispatcher, jobs):
    task = shell("mkdir $$; sleep 0.02; ls | wc -l; rmdir $$")
    outcomes = dispatcher.batch("--allow-write", ".", "-j", jobs, tasks=[task] * 10)
    assert max(column(outcomes, "result")) <= jobs


@pytest.mark.parametrize("descriptors", [40, 100])
def test_jobs_above_the_descriptor_limit_only_slow_down(dispatcher, descriptors):
    wrapper = ["prlimit", f"--nofile={descriptors}"]
    tasks = [shell(f"sleep 0.01; echo {n}") for n in range(60)]
    outcomes = dispatcher.batch("-j", 500, tasks=tasks, wrapper=wrapper)
    assert column(outcomes, "result") == list(range(60))


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b'{"script":',
        b"[1]",
        b"{}",
        b'{"script":"\xff"}',
        b'{"script":"true","timout":1}',
        b'{"script":"true","timeout":"soon"}',
        b'{"script":"absent.sh"}',
        b'{"script":"echo","args":["a\\u0000b"]}',
    ],
)
def test_a_bad_streamed_line_is_one_outcome(dispatcher, line):
    good = json.dumps(echo(1)).encode()
    done = dispatcher.call("batch", "-", stdin=b"\n".join([good, line, good]), encoding=None)
    assert column(parse(done.stdout.decode()), "status") == ["ok", "not_started", "ok"]
    assert (done.returncode, done.stderr) == (3, b"")


def test_a_task_cannot_eat_the_stream(dispatcher):
    assert column(dispatcher.batch("-j", 1, tasks=[{"script": "cat"}] * 3), "result") == [{}] * 3


def test_a_missing_script_costs_only_its_task(dispatcher):
    dispatcher.write("here.sh", "echo 1")
    assert column(dispatcher.batch("absent.sh", "here.sh"), "status") == ["not_started", "ok"]


ENDINGS = {
    "healthy": echo({"healthy": True}),
    "silent": {"script": "true"},
    "warning": echo({"healthy": False, "severity": "warning"}),
    "critical": echo({"healthy": False}),
    "failed": {"script": "false"},
}


@pytest.mark.parametrize(
    "endings, exit_code",
    [
        ("healthy healthy", 0),
        ("silent healthy", 3),
        ("silent warning silent", 1),
        ("warning critical silent", 2),
        ("failed warning healthy", 2),
    ],
)
def test_the_worst_outcome_sets_the_exit_code(dispatcher, endings, exit_code):
    dispatcher.write("m.json", json.dumps([ENDINGS[name] for name in endings.split()]))
    assert dispatcher.call("batch", "m.json").returncode == exit_code


@pytest.mark.parametrize("source", ["-", "empty", "empty.toml", "empty.json", "empty.jsonl"])
def test_no_tasks_is_not_a_success(dispatcher, source):
    for name in ["empty/README", "empty.toml", "empty.jsonl"]:
        dispatcher.write(name, "")
    dispatcher.write("empty.json", "[]")
    done = dispatcher.call("batch", source)
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr


def test_output_that_cannot_be_written_is_not_a_success(dispatcher):
    with open("/dev/full", "w") as full:
        done = dispatcher.call("batch", "-", stdin=json.dumps(echo(1)), stdout=full)
    assert done.returncode == 3
    assert "No space left" in done.stderr
