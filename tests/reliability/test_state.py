"""What is stored is not lost to make room, and is safe on a network file system."""

import os
import select
import shlex

import pytest
from events import column
from harness import PATIENCE, wait_for
from operations.support import answers, counted, held, manifest, refusal, runs, sh, sql

from .support import MIB, after_mounting

LARGE = "printf '[\"%0900000d\"]' 0"


def fill_with_an_unread_job(dispatcher, jobs):
    dispatcher.env["DISPATCHER_STATE_SIZE"] = "4M"
    job = jobs.start(*[sh(f"large{n}", LARGE) for n in range(6)])
    wait_until_done(jobs, job)
    return job


def wait_until_done(jobs, job):
    """`wait` would count as reading it."""
    wait_for(lambda: jobs.states()[job] == "done")


def test_a_large_job_evicts_neither_a_resume_record_nor_an_unread_job(dispatcher, jobs):
    pay = lambda: dispatcher.batch("--resume=pay", tasks=[counted("a"), counted("b")])
    pay()
    small = jobs.start(answers("small"))
    wait_until_done(jobs, small)
    large = fill_with_an_unread_job(dispatcher, jobs)
    assert column(pay(), "resumed") == [True, True]
    assert sorted(runs(dispatcher)) == ["a", "b"]
    assert column(dispatcher.lines("wait", small), "id") == ["small"]
    assert column(dispatcher.lines("wait", large), "status") == ["ok"] * 6


def test_new_work_is_refused_until_the_jobs_are_read(dispatcher, jobs):
    large = fill_with_an_unread_job(dispatcher, jobs)
    tasks = manifest(dispatcher, counted("a"))
    for flag in ["--background", "--resume=new"]:
        message = refusal(dispatcher.call("batch", flag, tasks))
        assert f"dispatcher wait {large}" in message and "DISPATCHER_STATE_SIZE" in message
    assert (runs(dispatcher), list(jobs.states())) == ([], [large])
    dispatcher.call("wait", large)
    assert column(dispatcher.batch("--resume=new", tasks), "status") == ["ok"]


def test_resume_records_that_fill_the_state_can_be_forgotten(dispatcher, jobs):
    dispatcher.env["DISPATCHER_STATE_SIZE"] = "1M"
    dispatcher.batch("--resume=day 1", tasks=[sh("a", LARGE), sh("b", LARGE)])
    tasks = manifest(dispatcher, held("a"))
    assert "`dispatcher forget 'day 1'`" in refusal(dispatcher.call("batch", "--resume=b", tasks))
    assert dispatcher.lines("forget", "day 1") == []
    assert "no resumable batch" in refusal(dispatcher.call("forget", "day 1"))
    jobs.launch("batch", "--resume=b", tasks)
    assert "is running" in refusal(dispatcher.call("forget", "b"))


def test_a_bad_state_size_is_refused_before_a_log_is_lost(dispatcher):
    done = dispatcher.call("run", "false", env={"DISPATCHER_STATE_SIZE": "junk"})
    assert "DISPATCHER_STATE_SIZE" in refusal(done)


def test_a_full_state_still_keeps_the_newest_logs(dispatcher, jobs):
    fill_with_an_unread_job(dispatcher, jobs)
    outcomes = dispatcher.batch(tasks=[sh(name, f"echo {name}; exit 1") for name in "abc"])
    for outcome in outcomes:
        printed = dispatcher.call("logs", outcome["log"], "--part=stdout").stdout
        assert printed == outcome["id"] + "\n"


def test_a_stalled_reader_of_a_job_does_not_grow_the_write_ahead_log(dispatcher, jobs):
    dispatcher.env["DISPATCHER_STATE_SIZE"] = "8M"
    job = jobs.start(*[sh(str(n), "printf '[\"%030000d\"]' 0") for n in range(100)])
    reader = dispatcher.start("wait", job)
    assert select.select([reader.stdout], [], [], PATIENCE)[0]
    dispatcher.batch(tasks=[{"language": "sh", "code": "seq 20000; seq 20000 >&2; exit 1"}] * 300)
    assert sum(path.stat().st_size for path in dispatcher.state.glob("state.db*")) < 24 * MIB
    assert len(reader.communicate(timeout=PATIENCE)[0].splitlines()) == 100


@pytest.fixture
def on_shared_home(dispatcher, binary):
    """Runs shell code with the state on FUSE, which stands for a network file system."""

    def run(code, subtype="bindfs"):
        (dispatcher.cwd / "mount").mkdir(exist_ok=True)
        setup = f"""
            bindfs -f --no-allow-other -o subtype={subtype} {dispatcher.state} mount &
            trap 'umount -l mount; wait' EXIT
            until mountpoint -q mount; do kill -0 $!; sleep 0.01; done
            export DISPATCHER_STATE_DIR=$PWD/mount PATH={shlex.quote(str(binary.parent))}:$PATH
            {code}
            exit
        """
        return dispatcher.call(wrapper=after_mounting(setup))

    assert os.access("/dev/fuse", os.R_OK | os.W_OK), "these tests need /dev/fuse"
    return run


def test_state_on_a_network_file_system_has_no_write_ahead_log(dispatcher, on_shared_home):
    tasks = manifest(dispatcher, counted("a"), counted("b"))
    dispatcher.batch("--resume=pay", "--only=a", tasks)
    assert sql(dispatcher.state, "PRAGMA journal_mode") == [("wal",)]
    done = on_shared_home(f"dispatcher batch --resume=pay {tasks}")
    assert (done.returncode, done.stderr, runs(dispatcher)) == (0, "", ["a", "b"])
    assert sql(dispatcher.state, "PRAGMA journal_mode") == [("delete",)]


def test_a_job_on_another_machine_is_not_taken_for_dead(dispatcher, on_shared_home):
    # Another machine has another name, and its own idea of who has a FIFO open.
    done = on_shared_home(f"""
        job=$(dispatcher batch --background {manifest(dispatcher, held("a"))} | cut -d'"' -f4)
        mv mount/live/1 mount/live/aside; hostname elsewhere
        dispatcher jobs; dispatcher wait "$job" || true
        hostname {os.uname().nodename}; mv mount/live/aside mount/live/1
        dispatcher stop "$job"
    """)
    assert '"state":"running"' in done.stdout
    assert f"is running on {os.uname().nodename}" in done.stderr


def test_a_network_file_system_without_shared_locks_is_refused(dispatcher, on_shared_home):
    tasks = manifest(dispatcher, counted("a"))
    message = refusal(on_shared_home(f"dispatcher batch --resume=pay {tasks}", subtype="sshfs"))
    assert "network file system" in message and "DISPATCHER_STATE_DIR" in message
    assert runs(dispatcher) == []
