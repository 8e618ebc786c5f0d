"""The client's examples, run as a reader would run them."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import PATIENCE, REPOSITORY

EXAMPLE = "docs/examples/check_up.py"


@pytest.fixture
def python(dispatcher, tmp_path_factory):
    programs = tmp_path_factory.mktemp("bin")
    (programs / "dispatcher").symlink_to(dispatcher.binary)
    env = {
        **dispatcher.env,
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": str(REPOSITORY / "scripts/client"),
    }
    return lambda *words: subprocess.check_output(
        [sys.executable, *words], cwd=dispatcher.cwd, env=env, text=True, timeout=PATIENCE
    ).splitlines()


def test_the_check_up_is_three_lines(python):
    lines = python(REPOSITORY / EXAMPLE)
    assert [line.split(":")[0] for line in lines] == ["disk", "memory", "load"]
    for line in lines:
        assert re.fullmatch(r"\w+: (healthy|warning|critical): .*\d.*", line)


def test_the_check_up_tells_a_bad_verdict_from_a_broken_check(dispatcher, python):
    shutil.copy(REPOSITORY / EXAMPLE, dispatcher.write(EXAMPLE, ""))
    dispatcher.write("scripts/checks/disk.py", """print('{"healthy":false,"summary":"full"}')""")
    dispatcher.write("scripts/checks/memory.py", "raise SystemExit('no counters')")
    dispatcher.write("scripts/checks/load.py", """print('{"healthy":true,"summary":"idle"}')""")
    assert python(EXAMPLE) == [
        "disk: critical: full",
        "memory: failed: no counters",
        "load: healthy: idle",
    ]


def test_the_example_in_the_manual(python):
    manual = (REPOSITORY / "docs/client.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert python("-c", code) == ["500"]
