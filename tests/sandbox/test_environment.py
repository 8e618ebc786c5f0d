"""Variables, descriptors and privileges."""

import os

import pytest

from .box import result

ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"
# CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID and IPC_LOCK.
KEPT_CAPABILITIES = 0b11111 | 1 << 14


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=str)
@pytest.mark.one_user
def test_only_known_variables_pass(box, flags):
    passed = {"USER": "a", "LOGNAME": "a", "TZ": "UTC", "LC_TIME": "C", "SSL_CERT_DIR": "/absent"}
    withheld = dict.fromkeys(["API_TOKEN", "SSH_AUTH_SOCK", "BASH_ENV", "PYTHONSTARTUP"], "decoy")
    seen = result(box.run(*flags, "--python", ENVIRONMENT, env={**passed, **withheld}))
    expected = {**passed, "HOME": str(box.home), "LANG": "C.UTF-8", "NO_COLOR": "1"}
    assert {name: seen.get(name) for name in expected} == expected
    assert not seen.keys() & withheld.keys()


@pytest.mark.one_user
def test_a_task_may_ask_for_a_variable(box):
    seen = result(box.run("--env=A", "--env=B=b=c", "--python", ENVIRONMENT, env={"A": "a"}))
    assert (seen["A"], seen["B"]) == ("a", "b=c")


def test_no_descriptor_is_inherited(box):
    code = "import os; print([fd for fd in range(999) if os.path.lexists(f'/proc/self/fd/{fd}')])"
    with open(box.home / "secret") as secret:
        assert result(box.run("--python", code, pass_fds=[secret.fileno()])) == [0, 1, 2]


@pytest.mark.every_abi
def test_the_callers_terminal_is_not_the_tasks(box):
    for end in os.openpty():
        box.cleanup.callback(os.close, end)
    os.fchown(end, box.uid, -1)
    # A session leader takes the first terminal that it opens.
    wrapper = ["setsid", "bash", "-c", f'exec 3<>{os.ttyname(end)}; : </dev/tty && exec "$@"', "-"]
    assert box.attempt("open('/dev/tty')", wrapper=wrapper) in ("ENXIO", "EACCES")


def privileges(status):
    fields = dict(line.split(":", 1) for line in status.splitlines())
    return {name: int(fields[name], 16) for name in ["NoNewPrivs", "CapEff", "CapPrm", "CapAmb"]}


def test_privileges_are_dropped_only_in_the_sandbox(box):
    code = "import json; print(json.dumps(open('/proc/self/status').read()))"
    callers = privileges(box.shell("cat /proc/self/status"))
    kept = callers["CapEff"] & KEPT_CAPABILITIES
    inside = privileges(result(box.run("--python", code)))
    assert (inside["NoNewPrivs"], inside["CapEff"], inside["CapPrm"]) == (1, kept, kept)
    assert privileges(result(box.run("--no-sandbox", "--python", code))) == callers
