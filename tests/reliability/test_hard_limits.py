"""Limits that a script cannot race or hide from, and that count only what it holds."""

import os

import pytest
from events import column, finish, send, until_exists
from operations.support import sh

from .support import MIB, after_mounting

STAY = "\nimport time; time.sleep(20)"


def limit_of(outcome):
    return outcome.get("limit", outcome["status"])


# Each new process adds a byte to the file `born`. No more than 600 are ever made.
BIRTHS = """
import os, threading, time
born = os.open("born", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def fork():
    if os.fork() == 0:
        os.write(born, b".")
        return True
"""
FORKERS = {
    "loop": "for _ in range(600):\n if fork(): break",
    "doubling": "for _ in range(9): fork()",
    "threads": """
def work():
    for _ in range(75):
        if fork(): time.sleep(20); os._exit(0)
for _ in range(8): threading.Thread(target=work).start()
""",
}


@pytest.mark.parametrize("code", FORKERS.values(), ids=FORKERS)
def test_no_fork_gets_past_the_limit(dispatcher, code):
    flags = ["--processes=20", "--allow-write=."]
    assert limit_of(dispatcher.run(*flags, "--python", BIRTHS + code + STAY)) == "processes"
    assert (dispatcher.cwd / "born").stat().st_size <= 19


def test_one_process_too_many_is_seen_however_briefly_it_would_live(dispatcher):
    tasks = [{"code": "import os; os.fork() or os._exit(0); print(1)", "processes": 1}] * 4
    tasks += [{"code": "print(1)", "processes": 1}] * 4
    outcomes = dispatcher.batch("-j1", "--stats", tasks=tasks)
    assert list(map(limit_of, outcomes)) == ["processes"] * 4 + ["ok"] * 4
    assert outcomes[-1]["stats"]["warm"]


def test_processes_that_have_ended_make_room_for_others(dispatcher):
    code = "seq 200 | xargs -P4 -n1 true; for _ in $(seq 200); do /bin/true; done; echo 1"
    assert dispatcher.run("--processes=7", "--sh", code)["status"] == "ok"


@pytest.mark.parametrize("sandbox", [[], ["--no-sandbox"]])
@pytest.mark.parametrize("count, limit", [(511, "ok"), (512, "processes")])
def test_threads_are_bounded(dispatcher, sandbox, count, limit):
    code = f"""
import threading, time
for _ in range({count}): threading.Thread(target=time.sleep, args=[20], daemon=True).start()
time.sleep({0.3 if limit == "ok" else 20}); print(1)
"""
    assert limit_of(dispatcher.run("--processes=4", *sandbox, "--python", code)) == limit


def holding(kind, mebibytes):
    fill = f"for _ in range({mebibytes}): file.write(b'x' * (1 << 20))"
    memfd = f"file = open(os.memfd_create('held'), 'r+b', 0)\n{fill}"
    return (
        "import mmap, os\n"
        + {
            "memfd": memfd,
            "mapped memfd": f"{memfd}\nfile = mmap.mmap(file.fileno(), 0); file.find(b'y')",
            "shared mapping": f"file = mmap.mmap(-1, {mebibytes} << 20)\n{fill}",
        }[kind]
    )


@pytest.mark.parametrize("kind", ["memfd", "mapped memfd", "shared mapping"])
def test_memory_outside_the_heap_counts_once(dispatcher, kind):
    under = holding(kind, 60) + "\nimport time; time.sleep(0.3); print(1)"
    assert limit_of(dispatcher.run("--memory=100M", "--python", under)) == "ok"
    over = holding(kind, 120) + STAY
    assert limit_of(dispatcher.run("--memory=100M", "--python", over)) == "memory"


@pytest.mark.parametrize("setup", [":", "mount -t tmpfs none data"], ids=["disk", "tmpfs"])
def test_reading_a_mapped_file_holds_no_memory(dispatcher, setup):
    (dispatcher.cwd / "data").mkdir()
    wrapper = after_mounting(f"{setup}; head -c 120M /dev/zero >data/big")
    code = """
import mmap, time
with open("data/big", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
found = mapped.find(b"ERROR"); time.sleep(0.3); print(found)
"""
    assert dispatcher.run("--memory=50M", "--python", code, wrapper=wrapper)["result"] == -1


def test_a_tmpdir_in_memory_counts_as_memory(dispatcher):
    wrapper = after_mounting("mkdir ram; mount -t tmpfs none ram; export TMPDIR=$PWD/ram")
    code = 'head -c 60M /dev/zero >"$TMPDIR/file"; sleep 20'
    assert limit_of(dispatcher.run("--memory=40M", "--sh", code, wrapper=wrapper)) == "memory"


def test_the_file_tools_count_toward_memory(dispatcher):
    dispatcher.write("line", b"x" * (60 * MIB))
    code = "import subagent; subagent.call('search', pattern='y', path='line'); print(1)"
    flags = ["--allow-tool=search", "--python"]
    assert limit_of(dispatcher.run(*flags, code)) == "ok"
    looping = "import subagent\nwhile True: subagent.call('search', pattern='y', path='line')"
    assert limit_of(dispatcher.run("--memory=40M", *flags, looping)) == "memory"


HOARDERS = {
    "one file": "head -c {}M /dev/zero >file",
    "many files": "for n in $(seq {}); do mkdir $n; head -c 1M /dev/zero >$n/file; done",
    "allocated": "fallocate -l {}M file",
    "removed but open": "exec 3>file; rm file; head -c {}M /dev/zero >&3",
    "linked": "head -c {}M /dev/zero >file; ln file again",
}


@pytest.mark.parametrize("code", HOARDERS.values(), ids=HOARDERS)
def test_max_disk(dispatcher, code):
    run = lambda code: dispatcher.run("--max-disk=8M", "--sh", f'cd "$TMPDIR"; {code}')
    assert limit_of(run(code.format(6) + "; sleep 0.2; echo 1")) == "ok"
    assert limit_of(run(code.format(10) + "; sleep 20")) == "max_disk"


def test_max_disk_holds_for_a_task_too_short_to_poll(dispatcher):
    code = 'printf "%9000s" x >"$TMPDIR/file"; echo 1'
    assert limit_of(dispatcher.run("--max-disk=4K", "--sh", code)) == "max_disk"


def test_max_disk_counts_neither_holes_nor_what_was_removed_nor_granted_files(dispatcher):
    code = """
        head -c 12M /dev/zero >granted; cd "$TMPDIR"; truncate -s 9G sparse
        for n in $(seq 9); do head -c 6M /dev/zero >$n; sleep 0.03; rm $n; done; echo 1
    """
    assert dispatcher.run("--max-disk=8M", "--allow-write=.", "--sh", code)["status"] == "ok"


def test_no_file_is_too_long_by_default(dispatcher):
    log = dispatcher.write("app.log", "")
    os.truncate(log, 2 << 30)
    flags = ["--allow-write=.", "--sh", "/bin/echo line >>app.log; echo 1"]
    assert limit_of(dispatcher.run("--max-file=1G", *flags)) == "max_file"
    assert limit_of(dispatcher.run(*flags)) == "ok"
    assert log.stat().st_size == (2 << 30) + len("line\n")
    reserve = "import os; os.ftruncate(os.memfd_create('jit'), 2 << 40); print(1)"
    assert dispatcher.run("--python", reserve)["status"] == "ok"


def test_max_file_does_not_blame_a_neighbour(dispatcher):
    process = dispatcher.start("batch", "--max-file=1K", "--allow-write=.", "-")
    send(
        process,
        sh("waits", ": >waiting; " + until_exists("done") + "rm full; echo 1"),
        sh("writes", until_exists("waiting") + "seq 999 >full; cp full also; : >done; echo 1"),
    )
    assert column(finish(process), "status") == ["ok", "limit"]
