"""The sandbox holds for a warm task, and keeps it from its server."""

import os
import tempfile
from pathlib import Path

import pytest
from harness import wait_for
from sandbox import (
    test_environment,
    test_files,
    test_metadata,
    test_network,
    test_processes,
    test_sockets,
)
from sandbox.box import ATTEMPT, IS_ROOT, NOBODY, REFUSED, Box, port_of, was_reached
from sandbox.conftest import public, public_binary  # noqa: F401

from .support import Slot, result


class WarmBox(Box):
    """Runs each sandboxed `--python` task warm. A control without the sandbox stays cold."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.slots = {}

    def run(self, *words, **options):
        if "--no-sandbox" in words:
            return super().run(*words, **options)
        *flags, language, code = words
        assert language == "--python"
        key = repr((flags, options))
        if key not in self.slots:
            self.slots[key] = Slot(self, "--allow-read", self.outside, *flags, **options).warm_up()
        return self.slots[key].warm(code)


@pytest.fixture(
    params=[(os.geteuid(), None), (NOBODY if IS_ROOT else os.geteuid(), 4)], ids=["native", "abi4"]
)
def box(request, public_binary, public):  # noqa: F811
    with tempfile.TemporaryDirectory(dir=public) as root:
        os.chmod(root, 0o755)
        box = WarmBox(public_binary, Path(root), *request.param)
        yield box
        box.close()


# These run as they are written, on this module's `box`.
test_cwd = test_files.test_the_working_directory_is_not_writable
test_file_grant = test_files.test_a_grant_on_a_file_leaves_out_its_siblings
test_below_home = test_files.test_starting_below_home_opens_only_that_directory
test_host_list = test_network.test_a_list_grants_no_other_port_or_host
test_socket_link = test_sockets.test_a_link_in_a_granted_directory_lends_its_target_nothing
test_own_socket = test_sockets.test_a_task_may_serve_itself_in_its_tmpdir
test_own_child = test_processes.test_a_task_may_do_all_that_to_its_own_child
test_tracing = test_processes.test_another_process_cannot_be_traced
test_descriptors = test_environment.test_no_descriptor_is_inherited
test_privileges = test_environment.test_privileges_are_dropped_only_in_the_sandbox


def test_files_are_refused(box):
    secret = box.write("../state/decoy", "")
    acts = [*test_files.WRITES.values(), *test_metadata.CHANGES.values()]
    for act in [*acts, "open('../home/secret')", f"open('{secret}')"]:
        assert box.attempt(f"path = '../outside/file'; {act}") in REFUSED, act
    assert test_files.contents(box.outside) == {"file": "decoy\n", "empty": False}


@pytest.mark.parametrize("base, status", [("machine", "ok"), ("workspace", "denied")])
def test_what_may_be_read_without_a_grant(box, base, status):
    slot = Slot(box, read=f"--read={base}")

    def once_warm(path):
        outcome = slot.run(f"open({path!r}); print(1)")
        return slot.was_warm and outcome["status"]

    assert wait_for(lambda: once_warm("../outside/file")) == status
    assert wait_for(lambda: once_warm("../home/secret")) == "denied"


def test_a_refusal_has_its_hint(box):
    server = box.listen(("127.0.0.1", 0))
    connect = test_network.connect(*server.getsockname())
    assert box.run("--python", connect)["status"] == "denied"
    assert not was_reached(server)
    assert box.hint("--python", connect) == [f"--allow-net=127.0.0.1:{port_of(server)}"]
    read = "open('../home/secret'); print(1)"
    assert box.hint("--python", read) == ["--allow-read", str(box.home / "secret")]


def test_the_server_is_out_of_reach(box):
    acts = [
        *test_processes.ACTS.values(),
        "open(f'/proc/{pid}/mem')",
        "open(f'/proc/{pid}/oom_score_adj', 'w')",
        "open(os.path.dirname(os.environ['SUBAGENT_SH']) + '/warm/_subagent_server.py', 'r+')",
        "if libc.ptrace(0x4206, pid, None, None): raise OSError(ctypes.get_errno(), 'seize')",
    ]
    prelude = "import ctypes, resource, signal; libc = ctypes.CDLL(None, use_errno=True)"
    for act in acts:
        assert box.attempt(f"{prelude}; pid = os.getppid()\n{act}") in REFUSED, act


def test_joining_the_servers_group_is_no_way_to_signal_it(box):
    code = "import signal; os.setpgid(0, os.getpgid(os.getppid())); os.kill(0, signal.SIGUSR1)"
    slot = Slot(box).warm_up()
    slot.warm("pass")
    servers = slot.servers().keys()
    slot.warm(ATTEMPT.format(f"    {code}"))
    assert slot.servers().keys() == servers


@pytest.mark.parametrize("field", ["allow_read", "allow_write", "allow_net", "allow_socket"])
def test_the_next_task_inherits_no_grant(box, field):
    address = box.listen(("127.0.0.1", 0)).getsockname()
    box.listen(box.outside / "socket")
    value, code = {
        "allow_read": ("~", "open('../home/secret'); print('{}')"),
        "allow_write": (".", "import os; os.chmod('.', 0o755); open('new', 'w'); print('{}')"),
        "allow_net": ("127.0.0.1", test_network.connect(*address)),
        "allow_socket": ("../outside", test_sockets.connect("../outside/socket")),
    }[field]
    slot = Slot(box).warm_up().warm_up(**{field: [value]})
    for _ in range(2):
        assert result(slot.warm(code, **{field: [value]})) == {}
        assert slot.warm(code)["status"] == "denied"


def test_an_unsandboxed_server_serves_no_sandboxed_task(box):
    code = "open('../home/secret'); print(1)"
    slot = Slot(box).warm_up().warm_up(sandbox=False)
    assert result(slot.warm(code, sandbox=False)) == 1
    assert slot.warm(code)["status"] == "denied"
