"""Settings that users keep for their own logins, and that a batch must not act on."""

import socket
import subprocess

import pytest
from harness import wait_for

from .support import PING, failure, on


@pytest.fixture
def busy_forward():
    """Settings that fail a login, because the port that they would listen on is taken."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        yield [f"LocalForward {address} {address}", "ExitOnForwardFailure yes"]


@pytest.mark.parametrize(
    "setting",
    [
        "RemoteCommand tmux attach",
        "SessionType none",
        "StdinNull yes",
        "ForkAfterAuthentication yes",
    ],
)
def test_the_dispatcher_is_what_runs(dispatcher, fleet, setting):
    fleet.add("a", setting)
    outcome = dispatcher.run(*on("a"), "--sh", "sleep 0.5; echo {}")
    assert outcome["status"] == "ok"


def test_no_local_command_runs(dispatcher, fleet):
    fleet.add("a", "PermitLocalCommand yes", "LocalCommand touch ran")
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"
    assert not (dispatcher.cwd / "ran").exists()


def test_no_port_is_forwarded(dispatcher, fleet, busy_forward):
    fleet.add("a", *busy_forward)
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"


def test_no_port_is_forwarded_by_a_proxy(dispatcher, fleet, busy_forward):
    fleet.add("gate", *busy_forward)
    relay = "exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3"
    fleet.add("a", f"ProxyCommand ssh gate '{relay}'")
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"


def test_the_agent_is_not_forwarded(dispatcher, fleet):
    host = fleet.add(
        "a",
        f"IdentityAgent {dispatcher.cwd}/agent",
        "ForwardAgent yes",
        server_settings=["DisableForwarding no"],
    )
    host.write(".bashrc", 'echo "${SSH_AUTH_SOCK:+forwarded}" >>~/agents')
    with subprocess.Popen(["ssh-agent", "-Da", "agent"], cwd=dispatcher.cwd) as agent:
        try:
            wait_for((dispatcher.cwd / "agent").exists)
            fleet.log_in("a")
            assert dispatcher.run(*on("a"), *PING)["status"] == "ok"
        finally:
            agent.terminate()
    assert (host.home / "agents").read_text().splitlines() == ["forwarded", ""]


def test_a_host_gets_no_empty_password(dispatcher, fleet):
    host = fleet.add("a", server_settings=["AuthenticationMethods password"])
    assert "Permission denied (password)" in failure(dispatcher, *on("a"))
    assert "Failed password" not in host.log()


def test_the_users_master_is_used_and_outlives_the_batch(dispatcher, fleet):
    host = fleet.add("a", "ControlMaster auto", "ControlPath master")
    own = fleet.log_in("a")
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"
    assert own.answers() and host.logins() == 1


def test_the_users_list_of_unknown_settings_applies(dispatcher, fleet):
    fleet.add("a", "IgnoreUnknown UseKeychain", "UseKeychain yes")
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"


def test_a_broken_configuration_says_so(dispatcher, fleet):
    fleet.add("a", "NoSuchSetting yes")
    assert "bad configuration option" in failure(dispatcher, *on("a")).lower()
