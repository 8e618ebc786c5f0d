"""`doctor` and `--dry-run`."""

import re

import pytest

from .box import result


def examine(box, **options):
    """The exit code, what enforces each guarantee that holds, and why the others do not."""
    done = box.call("doctor", **options)
    assert done.stderr == ""
    rows = [re.split(" {2,}", line) for line in done.stdout.splitlines()]
    held, missing = ({name: by for mark, name, by in rows if mark == m} for m in ["yes", "NO"])
    assert len(held) + len(missing) == len(rows)
    return done.returncode, held, missing


@pytest.mark.every_abi
def test_each_guarantee_is_named_with_its_mechanism(box):
    code, held, missing = examine(box)
    abi = int(held["files are read and written only as granted"].removeprefix("Landlock ABI "))
    assert 1 <= abi <= (box.abi or abi)
    assert ("Landlock" in held["files are truncated only as granted"]) == (abi >= 3)
    assert ("Landlock" in held["other processes cannot be signalled"]) == (abi >= 6)
    assert "a sandboxed task runs" in held
    assert "every refusal is seen, and reported as denied" in held
    assert (code, missing) == (0, {})


def test_blocked_tracing_is_a_warning(box):
    code, _, missing = examine(box, **box.without("ptrace", "EPERM"))
    assert (code, list(missing)) == (1, ["a signal does not make a watched call fail"])


def test_a_blocked_pidfd_getfd_is_a_warning(box):
    code, held, missing = examine(box, **box.without("pidfd_getfd", "EPERM"))
    assert code == 1
    assert "pidfd_getfd" in missing["single hosts and Unix sockets can be granted"]
    assert "a sandboxed task runs" in held


@pytest.mark.one_user
def test_missing_landlock_is_critical(box):
    code, _, missing = examine(box, **box.without("landlock_create_ruleset", "ENOSYS"))
    assert code == 2
    assert re.search("Landlock.*--no-sandbox", missing["the sandbox"])


@pytest.mark.every_abi
def test_a_missing_broker_is_a_warning(box):
    code = f"{box.binary} doctor >report; echo $?"
    assert result(box.run("--env=DISPATCHER_LANDLOCK_ABI", "--allow-write=.", "--sh", code)) == 1
    for guarantee in ["chmod", "every refusal is seen"]:
        assert re.search(f"(?m)^NO +{guarantee}.*no broker", (box.cwd / "report").read_text())


@pytest.mark.one_user
def test_a_dry_run_shows_the_command_limits_and_grants_and_runs_nothing(box):
    script = box.write("task.sh", ": >../outside/ran")
    grants = ["--allow-write=../outside", "--allow-read=~/secret", "--allow-net=127.0.0.1:81"]
    plan = box.run("--dry-run", "--processes=7", *grants, script, "argument")
    assert plan["command"][1:] == [str(script), "argument"]
    assert plan["limits"]["processes"] == 7
    assert str(box.home / "secret") in plan["sandbox"]["allow_read"]
    assert plan["sandbox"]["allow_write"] == [str(box.outside)]
    assert plan["sandbox"]["allow_net"] == ["127.0.0.1:81"]
    assert not (box.outside / "ran").exists()
