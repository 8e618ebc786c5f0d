"""When the user's servers start and end."""

import signal
from contextlib import closing

import pytest
from events import column, read_line, until_exists
from harness import PATIENCE
from serve.support import Server
from tools.support import call, calls, result_of

from .support import CONFIG, calling, configure, noted, text_of, toy

GRANTED = [CONFIG, "--allow-tool=toy.*"]


def test_only_a_server_that_is_used_starts(dispatcher, connect):
    configure(dispatcher, toy=toy(), other=toy())
    client = connect(*GRANTED, "--allow-tool=other.echo")
    client.tools()
    assert client.calls("other.get_pid")[0]["code"] == "denied"
    assert noted(dispatcher, "starts") == []
    _, pid = client.calls(("tools", {"query": "toy.get"}), "toy.get_pid")
    assert noted(dispatcher, "starts") == [text_of(pid)]


@pytest.mark.parametrize("command", ["batch", "serve", "mcp"])
def test_tasks_share_one_server_which_ends_in_good_order(dispatcher, connect, command):
    configure(dispatcher, toy=toy())
    tasks = [calling("toy.get_pid", id=str(n)) for n in range(4)]
    if command == "batch":
        outcomes = dispatcher.batch(*GRANTED, tasks=tasks)
    elif command == "serve":
        with closing(Server(dispatcher.start("serve", *GRANTED))) as host:
            outcomes = [host.result(n) for n in [host.ask("run", **task) for task in tasks]]
            host.finish()
    else:
        client = connect(*GRANTED)
        outcomes = [client.outcome(n) for n in [client.begin(**task) for task in tasks]]
        client.finish()
    [pid] = noted(dispatcher, "starts")
    assert [text_of(result_of(outcome)[0]) for outcome in outcomes] == [pid] * 4
    assert noted(dispatcher, "goodbyes") == [pid]


def test_a_background_job_has_the_servers(dispatcher):
    configure(dispatcher, toy=toy())
    [line] = dispatcher.batch("--background", *GRANTED, tasks=[calling("toy.get_pid")])
    [outcome] = dispatcher.lines("wait", line["job"])
    assert [text_of(result_of(outcome)[0])] == noted(dispatcher, "starts")


def test_a_server_that_dies_in_a_call_is_restarted_and_the_call_is_not_repeated(dispatcher):
    configure(dispatcher, toy=toy())
    wanted = [("toy.get_pid", {}), ("toy.die", {}), ("toy.get_pid", {})]
    before, died, after = calls(dispatcher, wanted, CONFIG)
    assert died["code"] == "unavailable"
    assert noted(dispatcher, "starts") == [text_of(before), text_of(after)]


def test_a_server_that_is_killed_takes_its_children_and_is_restarted(dispatcher, connect, watch):
    configure(dispatcher, toy=toy())
    client = connect(*GRANTED)
    server, child = (watch(text_of(pid)) for pid in client.calls("toy.get_pid", "toy.fork"))
    server.kill()
    assert child.dies()
    [pid] = client.calls("toy.get_pid")
    assert text_of(pid) == noted(dispatcher, "starts")[1]


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_nothing_of_a_stubborn_server_is_left(dispatcher, connect, watch, ending):
    configure(dispatcher, toy=toy("--stubborn"))
    client = connect(*GRANTED)
    processes = [watch(text_of(pid)) for pid in client.calls("toy.get_pid", "toy.fork")]
    if ending:
        client.process.send_signal(ending)
    else:
        client.process.stdin.close()
    client.process.wait(PATIENCE)
    for process in processes:
        assert process.dies() if ending == signal.SIGKILL else not process.alive()


def test_a_cancelled_task_cancels_its_call_and_leaves_the_server(dispatcher, connect):
    configure(dispatcher, toy=toy())
    client = connect(*GRANTED)
    number = client.begin(**calling("toy.hold"))
    read_line(dispatcher.cwd / "held")
    client.cancel(number)
    read_line(dispatcher.cwd / "cancelled")
    [pid] = client.calls("toy.get_pid")
    assert noted(dispatcher, "starts") == [text_of(pid)]


def test_a_server_that_never_answers_does_not_hold_up_the_exit(dispatcher, watch):
    configure(dispatcher, toy={"command": "sh", "args": ["-c", "echo $$ >pid; exec sleep 90"]})
    code = "import subagent; subagent.call('toy.echo')"
    process = dispatcher.start("run", *GRANTED, "--python", code)
    server = watch(read_line(dispatcher.cwd / "pid"))
    process.terminate()
    process.wait(PATIENCE)
    assert not server.alive()


def test_a_servers_stderr_is_kept_out(dispatcher):
    configure(dispatcher, toy=toy())
    code = "import subagent; subagent.call('toy.die')"
    outcome = dispatcher.run(*GRANTED, "--python", code)
    assert outcome["status"] == "failed"
    assert "server-noise" not in str(outcome) + dispatcher.call("logs", outcome["log"]).stdout


def test_why_a_server_ended_is_for_the_user_alone(dispatcher):
    configure(dispatcher, toy={"command": "sh", "args": ["-c", "echo no module >&2; exit 4"]})
    words = ["run", *GRANTED, "--python", "import subagent; subagent.call('toy.echo')"]
    done = dispatcher.call(*words, env={"DISPATCHER_LOG": "warn"})
    assert "exited with code 4" in done.stdout
    assert "no module" not in done.stdout
    assert "no module" in done.stderr


def test_a_server_that_cannot_start_leaves_the_others(dispatcher):
    configure(dispatcher, absent={"command": "./absent"}, toy=toy())
    wanted = [("absent.echo", {}), ("tools", {})]
    error, listed = calls(dispatcher, wanted, CONFIG, tools="absent.*,toy.echo")
    assert error["code"] == "unavailable"
    assert column(listed, "name") == ["toy.echo", "absent.*"]
    assert listed[1]["error"] == error["message"]


def test_a_server_that_has_only_the_stateless_revision(dispatcher):
    configure(dispatcher, toy=toy("--stateless"))
    assert call(dispatcher, "toy.echo", {"n": 1}, CONFIG)["structuredContent"] == {"n": 1}


def test_calls_that_waited_for_a_start_end_with_their_task(dispatcher, connect):
    failing = f"echo $$ >>starts; {until_exists('released')}exit 1"
    configure(dispatcher, toy={"command": "sh", "args": ["-c", failing]})
    client = connect(*GRANTED)
    job = client.background(code="import subagent; subagent.call_many([('toy.echo', {})] * 40)")
    read_line(dispatcher.cwd / "starts")
    client.jobs("stop", id=job)
    dispatcher.write("released", "")
    # This call queues behind any that are left.
    assert client.calls("toy.echo")[0]["code"] == "unavailable"
    assert len(noted(dispatcher, "starts")) <= 4
