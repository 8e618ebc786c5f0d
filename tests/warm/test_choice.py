"""Which tasks start warm, and which fall back to a cold start."""

import zipfile

import pytest
from events import next_outcome, send

from .support import IS_WARM, PYTHON, STEADY_RULES, Slot, result

PROBE = f"import os; print({IS_WARM})"
THIRD_IS_WARM, NEVER_WARM = [0, 0, 1], [0, 0, 0]


def warmth(dispatcher, *flags, **task):
    tasks = [task if "script" in task else {"code": PROBE, **task}] * 3
    return [result(one) for one in dispatcher.batch("-j", 1, STEADY_RULES, *flags, tasks=tasks)]


def served_warmth(dispatcher, *flags, **task):
    process, found = dispatcher.start("serve", "-j", 1, *flags), []
    for number in range(3):
        send(process, {"jsonrpc": "2.0", "id": number, "method": "run", "params": task})
        found.append(result(next_outcome(process)["result"]))
    return found


def spawned_warmth(dispatcher, *flags, **task):
    code = f"""import subagent
subagent.result([subagent.call("spawn", {task!r}) for _ in range(3)])"""
    outcomes = result(dispatcher.run("--allow-tool=spawn", STEADY_RULES, *flags, "--python", code))
    return [result(outcome) for outcome in outcomes]


def test_the_third_task_is_warm(dispatcher):
    slot = Slot(dispatcher)
    seen = [(result(slot.run(PROBE)), slot.was_warm) for _ in range(4)]
    assert seen == [(0, False), (0, False), (1, True), (1, True)]


@pytest.mark.parametrize("through", [served_warmth, spawned_warmth])
def test_served_and_spawned_tasks_are_warm(dispatcher, through):
    assert through(dispatcher, code=PROBE) == THIRD_IS_WARM
    assert through(dispatcher, code=PROBE, cold=True) == NEVER_WARM
    assert through(dispatcher, "--cold", code=PROBE) == NEVER_WARM


def test_it_can_be_turned_off(dispatcher):
    assert warmth(dispatcher, "--cold") == NEVER_WARM
    dispatcher.env["DISPATCHER_KEEP_WARM"] = "0"
    assert warmth(dispatcher) == NEVER_WARM


def test_a_bad_lifetime_is_refused(dispatcher):
    done = dispatcher.call("batch", "-", env={"DISPATCHER_KEEP_WARM": "soon"})
    assert done.returncode == 3
    assert "DISPATCHER_KEEP_WARM" in done.stderr


READ_AT_START = [
    "PYTHONHASHSEED=1",
    "__PYVENV_DECOY=1",
    "LD_BIND_NOW=1",
    "GLIBC_TUNABLES=glibc.malloc.arena_max=1",
    "MALLOC_ARENA_MAX=1",
    "GCONV_PATH=/absent",
    "LOCPATH=/absent",
    "OPENSSL_CONF=/dev/null",
    "PATH=/usr/bin:/bin",
    "HOME=/absent",
    "VIRTUAL_ENV=/usr",
    "PYENV_VERSION=system",
]
COLD = {
    "cold": {"cold": True},
    "little_memory": {"memory": "63M"},
    "long_argument": {"args": ["x" * (100 << 10)]},
    "long_variable": {"env": ["LONG=" + "x" * (100 << 10)]},
    **{entry.partition("=")[0]: {"env": [entry]} for entry in READ_AT_START},
    **{
        f"secret_{entry.partition('=')[0]}": {"secret": [entry]}
        for entry in ["PYTHONWARNINGS=ignore", "HOME=/absent", "LANG=C.UTF-8", "LC_ALL=POSIX"]
        + ["TZ=Etc/UTC"]
    },
}


@pytest.mark.parametrize("fields", COLD.values(), ids=COLD)
def test_a_field_that_makes_a_task_cold(dispatcher, fields):
    assert warmth(dispatcher, **fields) == NEVER_WARM


def test_fields_that_do_not(dispatcher):
    fields = {"memory": "64M", "args": ["x" * (90 << 10)], "secret": ["TOKEN=decoy-token"]}
    assert warmth(dispatcher, **fields) == THIRD_IS_WARM


def test_a_variable_has_a_server_of_its_own(slot):
    started = slot()
    for zone in ["AAA", "BBB"]:
        env = [f"TZ={zone}-1"]
        outcome = started.warm_up(env=env).warm(
            "import time; print('\"%s\"' % time.tzname[0])", env=env
        )
        assert result(outcome) == zone


@pytest.mark.parametrize(
    "line, expected",
    [
        (f"#!{PYTHON}", THIRD_IS_WARM),
        ("#!/usr/bin/env python3", THIRD_IS_WARM),
        (f"#!{PYTHON} -u", NEVER_WARM),
        ("#!/usr/bin/env -S python3 -O", NEVER_WARM),
    ],
)
def test_interpreter_options_are_cold(dispatcher, line, expected):
    dispatcher.write("script", f"{line}\n{PROBE}")
    assert warmth(dispatcher, script="script") == expected


def test_python_as_a_program_is_cold(dispatcher):
    assert warmth(dispatcher, script="python3", args=["-c", PROBE]) == NEVER_WARM


def test_a_zip_application_is_cold(dispatcher):
    with zipfile.ZipFile(dispatcher.write("app.pyz", f"#!{PYTHON}\n"), "a") as archive:
        archive.writestr("__main__.py", PROBE)
    assert warmth(dispatcher, script="app.pyz") == NEVER_WARM


def test_a_link_to_the_interpreter_is_warm_and_a_wrapper_is_not(dispatcher):
    (dispatcher.cwd / "snake").symlink_to(PYTHON)
    dispatcher.write("python3", f'#!/bin/sh\nexec {PYTHON} "$@"').chmod(0o755)
    for name, expected in [("snake", THIRD_IS_WARM), ("python3", NEVER_WARM)]:
        dispatcher.write("script", f"#!{dispatcher.cwd}/{name}\n{PROBE}")
        assert warmth(dispatcher, script="script") == expected


def test_an_installation_that_the_task_may_write_is_cold(dispatcher, venv, site):
    assert warmth(dispatcher) == THIRD_IS_WARM
    for place in [venv.parent, site]:
        assert warmth(dispatcher, allow_write=[str(place)]) == NEVER_WARM


def test_so_is_one_that_its_parent_may_write(dispatcher, site):
    task = {"code": PROBE, "allow_write": []}
    assert spawned_warmth(dispatcher, "--allow-write", site, **task) == NEVER_WARM


def test_only_the_caller_may_choose_a_warm_interpreter(dispatcher, venv):
    dispatcher.write("script", f"#!{venv}/bin/python3\n{PROBE}")
    assert warmth(dispatcher, script="script") == THIRD_IS_WARM
    assert served_warmth(dispatcher, "--allow-read", venv, script="script") == NEVER_WARM


START_UP = {
    "prints": "import os; os.write(2, b'hello')",
    "finaliser": "import sys; sys.kept = type('A', (), {'__del__': lambda self: 0})()",
    "thread": "import _thread, time; _thread.start_new_thread(time.sleep, (20,))",
    "open_file": "import os; os.open('/dev/null', os.O_RDONLY)",
    "too_old": "import sys; sys.version_info = (3, 8, 0)",
    "too_new": "import sys; sys.version_info = (3, 99, 0)",
    "no_ctypes": "import sys; sys.modules['_ctypes'] = None",
}


@pytest.mark.parametrize("code", START_UP.values(), ids=START_UP)
def test_start_up_code_that_a_fork_would_miss_is_cold(dispatcher, site, code):
    (site / "start.pth").write_text(code)
    assert warmth(dispatcher) == NEVER_WARM
