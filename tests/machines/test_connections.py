"""Reaching hosts, and failing to."""

import pytest
from events import column, finish, next_outcome
from harness import wait_for
from operations.support import answers, manifest, refusal

from .support import PING, brief, counted, failure, held, on, release, runs


def test_every_task_runs_on_every_host_over_one_connection(dispatcher, fleet):
    hosts = [fleet.add("a"), fleet.add("b")]
    tasks = [{"id": str(n), "script": "pwd", "adapter": "text"} for n in range(20)]
    outcomes = dispatcher.batch(*on("a", "far@b"), tasks=tasks)
    assert brief(outcomes) == [(name, str(n), "ok") for name in ["a", "far@b"] for n in range(20)]
    homes = [{"text": f"{host.home}\n"} for host in hosts for _ in tasks]
    assert column(outcomes, "result") == homes
    assert [host.logins() for host in hosts] == [1, 1]


def test_only_remote_outcomes_have_a_host(dispatcher, host):
    assert "host" not in dispatcher.run(*PING)
    assert dispatcher.run(*on("a"), *PING)["host"] == "a"


def test_a_host_waits_for_a_free_connection(dispatcher, fleet):
    a, b, c = map(fleet.add, "abc")
    words = [*on(*"abc"), "--max-hosts", 2, "--unordered", manifest(dispatcher, held("t"))]
    process = dispatcher.start("batch", *words)
    a.watch("t"), b.watch("t")
    assert len(fleet.calls()) == 2
    release(b)
    assert brief([next_outcome(process)]) == [("b", "t", "ok")]
    c.watch("t")
    release(a, c)
    assert sorted(brief(finish(process))) == [("a", "t", "ok"), ("c", "t", "ok")]


def test_jobs_count_on_each_host(dispatcher, fleet):
    a, b = map(fleet.add, "ab")
    tasks = manifest(dispatcher, *map(held, "xyz"))
    process = dispatcher.start("batch", *on(*"ab"), "-j", 2, tasks)
    wait_for(lambda: len(runs(a)) >= 2 and len(runs(b)) >= 2)
    assert len(runs(a)) == len(runs(b)) == 2
    release(a, b)
    assert column(finish(process), "status") == ["ok"] * 6


def test_tasks_start_in_their_order(dispatcher, fleet):
    hosts = [fleet.add(name) for name in "abc"]
    dispatcher.batch(*on(*"abc"), "-j1", tasks=map(counted, "123456"))
    assert [runs(host) for host in hosts] == [list("123456")] * 3


def test_an_unreachable_host_holds_up_no_other(dispatcher, fleet, host):
    fleet.add_unreachable("down")
    outcomes = dispatcher.batch(*on("down", "a"), "--max-hosts", 1, tasks=map(answers, "xy"))
    assert column(outcomes, "status") == ["not_started", "not_started", "ok", "ok"]
    assert all("Connection refused" in outcome["error"] for outcome in outcomes[:2])
    assert len(fleet.calls()) == 2


@pytest.mark.parametrize("alias", ["changed", "never-seen"])
def test_the_host_key_is_checked(dispatcher, fleet, alias):
    host = fleet.add("a", f"HostKeyAlias {alias}")
    assert "Host key verification failed" in failure(dispatcher, *on("a"))
    assert host.logins() == 0


def test_a_refused_login_says_so(dispatcher, fleet):
    fleet.add("a", banner="Authorised use only\n")
    assert "Permission denied (publickey)" in failure(dispatcher, *on("stranger@a"))


def test_a_missing_ssh_says_so(dispatcher):
    dispatcher.env["PATH"] = str(dispatcher.cwd)
    assert "ssh" in failure(dispatcher, *on("a"))


def test_ssh_becomes_no_master_and_gets_no_terminal(dispatcher, fleet):
    fleet.add("a", "ControlMaster auto", "ControlPath ctl", "ControlPersist 5", "RequestTTY force")
    assert dispatcher.run(*on("a"), *PING)["status"] == "ok"
    assert not (dispatcher.cwd / "ctl").exists()


@pytest.mark.parametrize(
    "noise",
    [
        "printf 'no final newline'",
        r"printf '\377\033[31m\0\r\n{\"id\": \"false\"}\n'",
        "seq 50000; seq 50000 >&2",
        *(
            f"(until [ -e speak ] || ((n++ > 2000)); do sleep 0.01; done; printf '{late}'; : >spoke) &"
            for late in [r"a line\n", "no newline", r"\351\n"]
        ),
    ],
)
def test_banners_and_start_up_files_do_no_harm(dispatcher, fleet, noise):
    host = fleet.add("a", banner="Authorised use only\n" * 50)
    host.write(".bashrc", noise)
    late = ": >speak; until [ -e spoke ]; do sleep 0.01; done; " * noise.endswith("&")
    assert dispatcher.run(*on("a"), "--no-sandbox", "--sh", late + "echo [1]")["result"] == [1]


def test_a_missing_binary_says_how_to_install_it(dispatcher, host):
    host.binary.unlink()
    error = failure(dispatcher, *on("a"))
    assert "no dispatcher" in error and "~/.local/bin" in error and "--remote-binary" in error


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("echo dispatcher-remote 99.0.0; cat >received", "has dispatcher 99.0.0"),
        ("echo \"error: unrecognized subcommand 'remote'\" >&2; exit 3", "unrecognized subcommand"),
    ],
)
def test_another_version_is_refused(dispatcher, host, code, cause):
    host.write("bin/dispatcher", f"#!/bin/sh\n{code}\n")
    received = host.write("received", "")
    error = failure(dispatcher, *on("a"))
    assert cause in error and f"install {dispatcher.call('--version').stdout.split()[1]}" in error
    assert received.read_text() == ""


@pytest.mark.parametrize(
    ("place", "is_usual"),
    [("bin/dispatcher", True), (".cargo/bin/dispatcher", True), ("it's $here/a b", False)],
)
def test_the_binary_is_found(dispatcher, host, place, is_usual):
    path = host.home / place
    host.make_directory(path.parent)
    host.binary.rename(path)
    flags = [] if is_usual else ["--remote-binary", path]
    assert dispatcher.run(*on("a"), *flags, *PING)["status"] == "ok"


def test_the_binary_may_be_named_from_the_hosts_home(dispatcher, host):
    host.binary.rename(host.home / "a b")
    assert dispatcher.run(*on("a"), "--remote-binary=~/a b", *PING)["status"] == "ok"


def test_a_hosts_file_as_people_write_it(dispatcher, fleet):
    for name in "abc":
        fleet.add_unreachable(name)
    dispatcher.write("hosts", b"\xef\xbb\xbfa\r\n# racks\r\n\r\n  b\t# spare\r\na\r\nc")
    outcomes = dispatcher.lines("run", *on("c"), "--hosts", "hosts", *PING)
    assert column(outcomes, "host") == ["c", "a", "b"]


@pytest.mark.parametrize("name", ["-V", "a b", "a;b", "$(a)", "`a`", "a'b", "a\x1b"])
def test_a_bad_name_runs_nothing(dispatcher, fleet, name):
    dispatcher.write("hosts", f"a\n{name}\n")
    for flag in ["--hosts=hosts", f"--host={name}"]:
        assert "is not a host" in refusal(dispatcher.call("run", flag, *PING))
    assert fleet.calls() == []


def test_no_hosts_does_not_mean_this_one(dispatcher, fleet):
    dispatcher.write("empty", "# none yet\n")
    assert "no hosts" in refusal(dispatcher.call("run", "--hosts", "empty", *PING))
    assert "absent" in refusal(dispatcher.call("run", "--hosts", "absent", *PING))
    assert "not a host" in refusal(dispatcher.call("run", "--host", "", *PING))
