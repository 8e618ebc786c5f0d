"""What the sandbox takes away besides files and the network gives its true answer, or is denied."""

import os

import pytest

from .box import IS_ROOT, result

LIBC = "import ctypes, os, socket; libc = ctypes.CDLL(None, use_errno=True)\n"
# Python that works for any user without the sandbox, and what it is refused inside.
FOR_ANYBODY = {
    "shared_memory": ("libc.shmctl(libc.shmget(0, 1, 0o600), 0, None)", "call shmget"),
    "semaphores": ("libc.semctl(libc.semget(0, 1, 0o600), 0, 0)", "call semget"),
    "message_queue": ("libc.msgctl(libc.msgget(0, 0o600), 0, None)", "call msgget"),
    "datagram_pair": ("socket.socketpair(type=socket.SOCK_DGRAM)", "call socketpair"),
    "user_namespace": ("libc.unshare(0x10000000)", "call unshare"),
}
# The same for root. None of it changes the machine.
FOR_ROOT = {
    "setuid": ("os.setuid(12345)", "call setuid"),
    "setgroups": ("os.setgroups([1])", "call setgroups"),
    "chroot": ("os.chroot('/')", "call chroot"),
    "kernel_log": ("libc.klogctl(9, None, 0)", "call syslog"),
    "priority": ("os.nice(-1)", "call setpriority"),
    "mount_namespace": ("libc.unshare(0x20000)", "call unshare"),
    "raw_socket": ("socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)", "use a raw socket"),
    "kernel_stack": ("open('/proc/self/stack').read()", None),
    "symbols": ("open('/proc/kallsyms')", "read /proc/kallsyms"),
}


def caught(code):
    return ["--python", f"{LIBC}try: {code}\nexcept OSError: pass\nprint('{{}}')"]


@pytest.mark.parametrize("code, refused", FOR_ANYBODY.values(), ids=FOR_ANYBODY)
def test_a_refused_call_is_denied(box, code, refused):
    assert box.run(*caught(code))["refused"][0] == refused
    assert box.hint(*caught(code)) == ["--no-sandbox"]


@pytest.mark.parametrize("code, refused", FOR_ROOT.values(), ids=FOR_ROOT)
def test_a_lost_power_is_denied_only_to_one_who_had_it(box, code, refused):
    if box.uid:
        assert result(box.run(*caught(code))) == {}
    else:
        [reported] = box.run(*caught(code))["refused"]
        assert reported == refused or refused is None and reported.endswith("/stack")
        assert box.hint(*caught(code)) == ["--no-sandbox"]


def test_a_change_of_the_network_is_denied_only_to_root(box):
    code = "/sbin/ip link set lo mtu 1400 2>/dev/null; echo {}"
    outcome = box.run("--allow-net", "--sh", code, **box.private_machine())
    assert outcome["status"] == ("ok" if box.uid else "denied")


def test_a_setuid_program_is_denied_only_where_it_would_have_gained_something(box):
    outcome = box.run("--sh", "su --version >/dev/null; echo {}")
    assert outcome.get("refused") == (["use the privileges of /usr/bin/su"] if box.uid else None)


def test_trusted_attributes_are_denied_only_to_one_who_could_see_them(box):
    code = "import os; print(len(os.listxattr('../outside/file')))"
    assert box.answer("--python", code) == 0
    if IS_ROOT:
        os.setxattr(box.outside / "file", "trusted.decoy", b"1")
    assert box.run("--python", code)["status"] == ("ok" if box.uid else "denied")


@pytest.mark.every_abi
def test_a_controlling_terminal_that_only_an_open_would_give_is_denied(box):
    code = "name = os.ttyname(os.openpty()[1]); os.fork() and (os.wait(), exit(print('{}')))"
    code += "; os.setsid(); os.open(name, os.O_RDWR); open('/dev/tty')"
    assert box.hint(*caught(code)) == ["--no-sandbox"]


@pytest.mark.one_user
def test_a_signal_through_a_descriptor_that_is_no_pidfd_fails_as_it_would_outside(box):
    assert box.attempt("import signal; signal.pidfd_send_signal(0, 0)") == "EBADF"


def test_a_call_can_be_ignored_by_its_name(box):
    code = "print([libc.shmget(0, 1, 0o600)])"
    assert result(box.run("--ignore-denied=shmget", "--python", LIBC + code)) == [-1]


TERMINALS = {
    "python": (
        "python3 -c \"import os, pty; pty.spawn(['sh', '-c', 'test -t 1 && echo yes'])\"",
        "yes",
    ),
    "script": ("script -qec 'stty rows 7; stty size >/dev/tty' /dev/null", "7 0"),
    "modes": (
        'python3 -c "import os, tty; a, b = os.openpty(); tty.setraw(b); print(os.isatty(b))"',
        "True",
    ),
}


@pytest.mark.parametrize("code, expected", TERMINALS.values(), ids=TERMINALS)
@pytest.mark.every_abi
def test_a_task_can_make_a_pseudo_terminal(box, code, expected):
    assert box.output(f"{code} </dev/null | tr -d '\\r'") == expected


@pytest.mark.every_abi
def test_a_terminal_of_its_own_does_not_open_anothers(box):
    for end in os.openpty():
        box.cleanup.callback(os.close, end)
    os.fchown(end, box.uid, -1)
    box.refuses(f"os.openpty(); os.open({os.ttyname(end)!r}, os.O_RDWR | os.O_NOCTTY)")
