"""Hosts behind a bastion, which they share with each other and with the user."""

import contextlib

import pytest
from events import column, finish, next_outcome
from operations.support import answers, manifest

from .support import PING, brief, failure, held, on, release

SHARING = ["ControlMaster auto", "ControlPath master-%n"]
# ssh runs this command once it has connected and before it logs in, so that logins overlap.
SLOW_LOGIN = "KnownHostsCommand /bin/sleep 1"
PROXIES = {
    "jump": "ProxyJump gate",
    "chain": "ProxyJump gate,inner",
    "jump of a jump": "ProxyJump behind-gate",
    "command": "ProxyCommand ssh -W %h:%p gate",
    "command with a path": "ProxyCommand {ssh} -o ControlMaster=auto -W %h:%p gate",
    "script": "ProxyCommand sh -c 'ssh -W %h:%p gate'",
}


@pytest.fixture(params=PROXIES)
def proxy(request, fleet):
    """A setting that leads through the host `gate`, which the test adds."""
    inner = fleet.add_bastion("inner", *SHARING)
    fleet.name("behind-gate", inner.port, "ProxyJump gate", *SHARING)
    return PROXIES[request.param].format(ssh=" ".join(fleet.ssh))


@pytest.mark.parametrize("persist", ["no", "20"])
def test_a_host_that_ends_takes_no_other_login_along(dispatcher, fleet, proxy, persist):
    fleet.add_bastion("gate", *SHARING, f"ControlPersist {persist}")
    first = fleet.add("first", proxy)
    # The second host waits for the first, which would by then be the bastion's master.
    wait = f"timeout 20 sh -c 'until [ -e {first.home}/t.pid ]; do sleep 0.01; done'"
    second = fleet.add("second", proxy, f'Match originalhost second exec "{wait}"')
    tasks = manifest(dispatcher, held("t"))
    process = dispatcher.start("batch", *on("first", "second"), "--unordered", tasks)
    first.watch("t"), second.watch("t")
    own = fleet.log_in("gate", "-oControlMaster=no")
    masters = list(dispatcher.cwd.glob("master-*"))
    release(first)
    assert brief([next_outcome(process)]) == [("first", "t", "ok")]
    release(second)
    assert brief(finish(process)) == [("second", "t", "ok")]
    assert own.answers()
    assert masters == []


def test_the_users_master_is_used_and_outlives_the_batch(dispatcher, fleet, proxy):
    gate = fleet.add_bastion("gate", *SHARING)
    fleet.add("a", proxy), fleet.add("b", proxy)
    own = fleet.log_in("gate")
    assert column(dispatcher.lines("run", *on("a", "b"), *PING), "status") == ["ok", "ok"]
    assert own.answers() and gate.logins() == 1


def test_a_bastion_gets_no_empty_password(dispatcher, fleet, proxy):
    gate = fleet.add_bastion("gate", server_settings=["AuthenticationMethods password"])
    fleet.add("a", proxy)
    error = failure(dispatcher, *on("a"))
    assert "Failed password" not in gate.log()
    assert "Permission denied (password)" in error


def test_a_proxy_command_runs_in_the_users_shell(dispatcher, fleet):
    fleet.add_bastion("gate")
    fleet.add("a", 'ProxyCommand ssh -W %h:%p "$GATE"')
    shell = dispatcher.write("my shell", '#!/bin/sh\nGATE=gate exec /bin/sh "$@"\n')
    shell.chmod(0o755)
    dispatcher.env["SHELL"] = str(shell)
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"


@pytest.mark.parametrize("shell", [None, ""])
def test_a_jump_needs_no_shell_variable(dispatcher, fleet, shell):
    fleet.add_bastion("gate")
    fleet.add("a", "ProxyJump gate")
    dispatcher.env.pop("SHELL", None)
    env = {} if shell is None else {"SHELL": shell}
    assert dispatcher.call("run", *on("a"), *PING, env=env).returncode == 0


@pytest.mark.parametrize("setting", ["ProxyJump gate", SLOW_LOGIN])
def test_many_logins_do_not_overrun_one_server(dispatcher, fleet, setting):
    # By default sshd drops only some of the connections past the tenth. This drops them all.
    strict = ["MaxStartups 10"]
    gate = fleet.add_bastion("gate", SLOW_LOGIN, server_settings=strict)
    host = fleet.add("a", server_settings=strict)
    names = [f"h{number}" for number in range(16)]
    fleet.name("h*", host.port, setting)
    outcomes = dispatcher.batch(*on(*names), tasks=[answers("t")])
    assert column(outcomes, "status") == ["ok"] * 16
    assert "MaxStartups" not in gate.log() + host.log()


def test_logins_to_different_servers_do_not_wait_for_each_other(dispatcher, fleet, host):
    names = [f"mute{number}" for number in range(12)]
    listeners = [fleet.add_mute(name) for name in names]
    tasks = manifest(dispatcher, answers("t"))
    process = dispatcher.start("batch", *on(*names, "a"), "--unordered", tasks)
    with contextlib.ExitStack() as connections:
        for listener in listeners:
            connections.enter_context(listener.accept()[0])
        assert brief([next_outcome(process)]) == [("a", "t", "ok")]
    assert column(finish(process), "status") == ["not_started"] * 12
