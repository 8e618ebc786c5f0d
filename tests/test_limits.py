"""Every limit, from both sides and for the whole process tree."""

import json

import pytest

STAY = "import time; time.sleep(20)"


def exceeded(outcome):
    assert outcome["status"] == "limit"
    assert "result" not in outcome
    return outcome["limit"]


def workers(count, work, before="", hold=0.3):
    """Python whose children all do `work`, and then stay together for many polls of the tree."""
    return f"""
import os, time
{before}
done, doing = os.pipe()
for _ in range({count}):
    if os.fork() == 0:
        os.setsid()
        {work}
        os.write(doing, b".")
        os.closerange(1, 3)
        time.sleep(20)
        os._exit(0)
for _ in range({count}):
    os.read(done, 1)
time.sleep({hold})
print([1])
"""


@pytest.mark.parametrize("flag, status", [("--timeout", "timeout"), ("--idle-timeout", "stalled")])
def test_time_limits(dispatcher, flag, status):
    assert dispatcher.run(flag, "20s", "--sh", "sleep 0.1; echo [1]")["status"] == "ok"
    done = dispatcher.call("run", flag, "400ms", "--sh", "echo [1]; sleep 20; echo [2]")
    outcome = json.loads(done.stdout)
    assert (outcome["status"], outcome["partial"], done.returncode) == (status, [1], 2)


@pytest.mark.parametrize(
    "code",
    [
        "trap '' TERM; sleep 20; echo [2]",
        "trap 'exit 0' TERM; sleep 20 & wait",
        "trap 'exit 7' TERM; sleep 20 & wait",
        "exec >&- 2>&-; sleep 20",
        "(sleep 20; kill -CONT $$) & kill -STOP $$; echo [2]",
        "timeout 20 yes",
    ],
    ids=["ignores it", "exits 0", "exits 7", "closed its pipes", "stopped", "floods"],
)
def test_a_timeout_stands_however_the_script_takes_it(dispatcher, code):
    flags = ["--timeout", "300ms", "--grace", "100ms", "--max-output", "1000G"]
    outcome = dispatcher.run(*flags, "--sh", f"echo [1]; {code}")
    assert (outcome["status"], outcome["partial"]) == ("timeout", [1])


@pytest.mark.parametrize("grace, tidying, tidied", [("20s", 0.1, True), ("100ms", 5, False)])
def test_grace_is_the_time_to_tidy_up(dispatcher, grace, tidying, tidied):
    code = f"trap 'sleep {tidying}; : > tidied; exit' TERM; sleep 20 & wait"
    flags = ["--timeout", "400ms", "--grace", grace, "--allow-write", "."]
    assert dispatcher.run(*flags, "--sh", code)["status"] == "timeout"
    assert (dispatcher.cwd / "tidied").exists() == tidied


def test_the_first_reason_to_stop_wins(dispatcher):
    code = "trap 'head -c 1M /dev/zero' TERM; sleep 20 & wait"
    outcome = dispatcher.run("--timeout", "300ms", "--max-output", "1K", "--sh", code)
    assert outcome["status"] == "timeout"


def test_time_in_the_queue_does_not_count(dispatcher):
    tasks = [{"script": "sleep", "args": ["1.1"]}, {"script": "echo", "args": ["1"], "timeout": 1}]
    assert dispatcher.batch("-j", 1, tasks=tasks)[1]["status"] == "ok"


def test_any_byte_on_either_stream_is_not_idle(dispatcher):
    code = "for _ in $(seq 15); do printf . >&{}; sleep 0.1; done; echo; echo [1]"
    tasks = [{"language": "sh", "code": code.format(stream)} for stream in (1, 2)]
    tasks.append({"code": "import time\nfor _ in range(15): print([1]); time.sleep(0.1)"})
    outcomes = dispatcher.batch("--idle-timeout", "1s", tasks=tasks)
    assert [outcome.get("result") for outcome in outcomes] == [[1]] * 3


def test_memory_of_one_process(dispatcher):
    code = "held = b'x' * (80 << 20); print([1]); "
    assert dispatcher.run("--memory", "160M", "--python", code)["status"] == "ok"
    assert exceeded(dispatcher.run("--memory", "40M", "--python", code + STAY)) == "memory"


def test_memory_adds_up_over_the_tree(dispatcher):
    work = "held = b'x' * (30 << 20)"
    assert dispatcher.run("--memory", "100M", "--python", workers(2, work))["status"] == "ok"
    over = dispatcher.run("--memory", "100M", "--python", workers(4, work, hold=20))
    assert exceeded(over) == "memory"


@pytest.mark.parametrize(
    "before", ["held = b'x' * (50 << 20)", "import mmap; held = mmap.mmap(-1, 1 << 30)"]
)
def test_shared_and_untouched_memory_is_not_multiplied(dispatcher, before):
    outcome = dispatcher.run("--memory", "120M", "--python", workers(6, "pass", before))
    assert outcome["status"] == "ok"


def test_node_starts_under_a_modest_memory_limit(dispatcher):
    assert dispatcher.run("--memory", "128M", "--node", "console.log(1)")["result"] == 1


BURN = "import os, time\ndef burn(seconds):\n while time.process_time() < seconds: pass\n"
BURNERS = {
    "itself": "burn(20)",
    "exited children": "for _ in range(40):\n if os.fork() == 0: burn(0.1); os._exit(0)\n os.wait()",
    "live children": "for _ in range(4):\n if os.fork() == 0: burn(0.2); break\ntime.sleep(20)",
    "orphans": """
for _ in range(40):
    gone, here = os.pipe()
    if os.fork() == 0:
        if os.fork() == 0:
            burn(0.1)
        os._exit(0)
    os.close(here)
    os.read(gone, 1)
    os.wait()
""",
}


@pytest.mark.parametrize("code", list(BURNERS.values()), ids=list(BURNERS))
def test_cpu_time_adds_up_over_the_tree(dispatcher, code):
    assert exceeded(dispatcher.run("--cpu-time", "400ms", "--python", BURN + code)) == "cpu_time"


def test_cpu_time_is_neither_wall_time_nor_that_of_earlier_tasks(dispatcher):
    tasks = [{"code": BURN + f"burn(0.25); time.sleep({rest}); print(1)"} for rest in (0.4, 0.1)]
    outcomes = dispatcher.batch("-j", 1, "--cpu-time", "450ms", tasks=tasks)
    assert [outcome["status"] for outcome in outcomes] == ["ok", "ok"]


def test_processes_are_counted_exactly(dispatcher):
    assert dispatcher.run("--processes", 5, "--python", workers(4, "pass"))["status"] == "ok"
    over = dispatcher.run("--processes", 5, "--python", workers(5, "pass", hold=20))
    assert exceeded(over) == "processes"


def test_orphans_count_as_processes(dispatcher):
    code = "for _ in $(seq 10); do (setsid sleep 20 &); done; sleep 20"
    assert exceeded(dispatcher.run("--processes", 8, "--sh", code)) == "processes"


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=time.sleep, args=[0.2]).start()",
        "os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)",
    ],
    ids=["threads", "zombies"],
)
def test_only_live_processes_count(dispatcher, start):
    code = f"import os, threading, time\nfor _ in range(20): {start}\ntime.sleep(0.2); print(1)"
    assert dispatcher.run("--processes", 3, "--python", code)["status"] == "ok"


def test_max_output_counts_both_streams_exactly(dispatcher):
    code = "head -c 1020 /dev/zero >&2; echo [1]"
    assert dispatcher.run("--max-output", "1K", "--sh", code)["status"] == "ok"
    assert exceeded(dispatcher.run("--max-output", 1023, "--sh", code)) == "max_output"


def test_a_flood_from_a_child_is_stopped(dispatcher):
    done = dispatcher.call("run", "--max-output", "1M", "--sh", "timeout 20 yes & sleep 20")
    assert (exceeded(json.loads(done.stdout)), done.returncode) == ("max_output", 2)


@pytest.mark.parametrize(
    "flag, code",
    [
        ("--sh", 'exec head -c {} /dev/zero > "$TMPDIR/file"'),
        ("--sh", 'head -c {} /dev/zero > "$TMPDIR/file"; true'),
        ("--sh", "head -c {} /dev/zero > file || exit 1"),
        ("--python", "with open('file', 'wb') as file: file.write(bytes({}))"),
        ("--node", "require('fs').writeFileSync('file', Buffer.alloc({}))"),
    ],
)
def test_max_file(dispatcher, flag, code):
    flags = ["--max-file", "64K", "--allow-write", ".", flag]
    assert dispatcher.run(*flags, code.format(65536))["status"] == "no_result"
    assert exceeded(dispatcher.run(*flags, code.format(100_000))) == "max_file"


def test_max_file_is_for_each_file_and_not_for_output(dispatcher):
    code = 'for n in 1 2 3; do head -c 1000 /dev/zero > "$TMPDIR/$n"; done; seq 5000'
    assert dispatcher.run("--max-file", "1K", "--sh", code)["result"] == 5000


@pytest.mark.parametrize("flags, most", [([], 1 << 20), (["--max-result", "1K"], 1024)])
@pytest.mark.parametrize("shape", ['"{}"', '["{}"]'])
def test_a_result_is_whole_or_refused(dispatcher, flags, most, shape):
    fits = "x" * (most - len(shape.format("")))
    dispatcher.write("fits", shape.format(fits) + "\n")
    dispatcher.write("over", shape.format(fits + "x") + "\n")
    assert dispatcher.run(*flags, "cat", "fits")["result"] == json.loads(shape.format(fits))
    assert exceeded(dispatcher.run(*flags, "cat", "over")) == "max_result"


def test_only_the_last_document_must_fit(dispatcher):
    large = f"echo '{json.dumps(list(range(1000)))}'"
    flags = ["--max-result", 100, "--sh"]
    assert dispatcher.run(*flags, f"{large}; echo [1]")["result"] == [1]
    assert exceeded(dispatcher.run(*flags, f"echo [1]; {large}; echo bye")) == "max_result"


def test_limits_end_with_their_task(dispatcher):
    task = {"language": "sh", "code": 'head -c 9999 /dev/zero > "$TMPDIR/file" && echo 1'}
    outcomes = dispatcher.batch("-j", 1, tasks=[task, {**task, "max_file": "1K"}, task])
    assert [outcome["status"] for outcome in outcomes] == ["ok", "limit", "ok"]
