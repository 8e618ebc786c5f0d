"""Machines that lack something: what cannot be brokered is refused, and the rest works."""

import pytest

from .box import ATTEMPT, REFUSED, partial, port_of, result, was_reached


def connect_tcp(server):
    return f"import socket; socket.create_connection({server.getsockname()}); print('{{}}')"


def connect_unix(server):
    return f"import socket; socket.socket(socket.AF_UNIX).connect({server.getsockname()!r})"


@pytest.mark.parametrize("error", ["ENOSYS", "EOPNOTSUPP", "EPERM"])
@pytest.mark.one_user
def test_without_landlock_only_unsandboxed_tasks_run(box, error):
    machine, code = box.without("landlock_create_ruleset", error), ": >ran; echo {}"
    done = box.call("run", "--allow-write=.", "--sh", code, **machine)
    assert done.returncode == 3
    assert "Landlock" in done.stdout + done.stderr
    assert "--no-sandbox" in done.stdout + done.stderr
    assert not (box.cwd / "ran").exists()
    assert result(box.run("--no-sandbox", "--sh", code, **machine)) == {}


@pytest.fixture
def docker(box):
    return box.without("pidfd_getfd", "EPERM")


@pytest.mark.every_abi
def test_without_pidfd_getfd_files_and_probes_work_as_ever(box, docker):
    code = f"cd $TMPDIR; touch a; chmod 604 a; kill -0 {box.bystander().pid}; stat -c %a a"
    assert box.output(code, **docker) == "604"
    box.refuses("os.chmod('../outside/file', 0o600)", **docker)


@pytest.mark.every_abi
def test_without_pidfd_getfd_the_network_is_all_or_nothing(box, docker):
    server = box.listen(("127.0.0.1", 0))
    grant = f"--allow-net=127.0.0.1:{port_of(server)}"
    assert box.attempt(connect_tcp(server), grant, **docker) in REFUSED
    assert not was_reached(server)
    assert box.hint("--python", connect_tcp(server), **docker) == ["--allow-net"]


@pytest.mark.parametrize("grant", ["--allow-net", "--allow-socket=../outside"])
def test_without_pidfd_getfd_unix_sockets_are_refused(box, docker, grant):
    code = connect_unix(box.listen(box.outside / "socket"))
    box.refuses(code, grant, **docker)
    assert box.hint(grant, "--python", f"{code}; print(1)", **docker) == ["--no-sandbox"]


def test_without_pidfd_getfd_a_fork_server_is_denied_with_a_hint_that_works(box, docker):
    code = """
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                print(pool.map(abs, [-1]))
    """
    assert box.hint(box.write("pool.py", code), **docker) == ["--no-sandbox"]


def test_without_pidfd_getfd_there_is_no_false_alarm(box, docker):
    assert box.output("ls -l ~ >&2; id -un >&2; echo fine", **docker) == "fine"


OUTER_GRANTS = ["--allow-write=..", "--allow-net", "--allow-socket=.."]


def nested(box, code, *flags, outer=OUTER_GRANTS, is_granted=True):
    """How `code` ends under a dispatcher that is itself a task."""
    inner = [box.binary, "run", *flags, "--python", ATTEMPT.format(f"    {code}")]
    outcome = box.run("--env=DISPATCHER_LANDLOCK_ABI", *outer, *inner)
    return result(result(outcome) if is_granted else partial(outcome))["ending"]


@pytest.mark.one_user
def test_an_outcome_says_when_nothing_could_be_watched(box):
    unwatched, unconfined = (
        result(box.run(box.binary, "run", *flags, "--sh", "echo {}"))
        for flags in [[], ["--no-sandbox"]]
    )
    assert (unwatched["status"], unconfined["status"]) == ("ok", "ok")
    assert "not watched" in unwatched["hint"] and "hint" not in unconfined
    table = [box.binary, "run", "--format=table", "--sh", "echo {}"]
    assert "not watched" in result(box.run("--adapter=text", *table))["text"]


@pytest.mark.every_abi
def test_a_nested_dispatcher_needs_no_grant(box):
    assert nested(box, "open(os.environ['TMPDIR'] + '/a', 'w')", outer=[]) == "done"


@pytest.mark.parametrize("act", ["read", "write", "chmod", "tcp", "unix"])
@pytest.mark.every_abi
def test_a_nested_sandbox_still_refuses(box, act):
    code = {
        "read": "open('../home/secret')",
        "write": "open('../outside/new', 'w')",
        "chmod": "os.chmod('../outside/file', 0o600)",
        "tcp": connect_tcp(box.listen(("127.0.0.1", 0))),
        "unix": connect_unix(box.listen(box.outside / "socket")),
    }[act]
    assert nested(box, code) in REFUSED
    assert nested(box, code, "--no-sandbox") == "done"


@pytest.mark.every_abi
def test_a_nested_task_gets_what_both_grant(box):
    code = f"open('new', 'w'); {connect_tcp(box.listen(('127.0.0.1', 0)))}"
    assert nested(box, code, "--allow-write=.", "--allow-net") == "done"


def test_a_nested_dispatcher_cannot_widen_the_outer_sandbox(box):
    assert (
        nested(box, "open('../home/secret')", "--no-sandbox", outer=[], is_granted=False) in REFUSED
    )
