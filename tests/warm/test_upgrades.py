"""The very next task sees what has changed on disk."""

import os
import shutil
from pathlib import Path

import pytest

from .support import PYTHON, result

VERSION = "import package; print(package.version)"


def replace(path, text):
    """As an installer does it: a new file under the old name."""
    path.with_name("new").write_text(text)
    path.with_name("new").replace(path)


def becomes(slot, code, value):
    """The answer is right at once, and stays right when tasks are warm again."""
    assert [result(slot.run(code)) for _ in range(3)] == [value] * 3
    assert slot.was_warm


def test_a_new_package(slot, site):
    started = slot()
    assert started.warm(VERSION)["status"] == "failed"
    (site / "package.py").write_text("version = 1")
    becomes(started, VERSION, 1)


@pytest.mark.parametrize("at_start", [False, True], ids=["by_the_script", "at_start"])
def test_a_changed_package(slot, site, at_start):
    (site / "package").mkdir()
    (site / "package/__init__.py").write_text("version = 1")
    (site / "start.pth").write_text("import package" if at_start else "")
    started = slot()
    assert result(started.warm(VERSION)) == 1
    (site / "package/__init__.py").write_text("version = 22")
    becomes(started, VERSION, 22)


def test_a_pth_file_comes_changes_and_goes(slot, site):
    started, code = slot(), "import sys; print(getattr(sys, 'mark', 0))"
    assert result(started.warm(code)) == 0
    for mark in [1, 2]:
        (site / "start.pth").write_text(f"import sys; sys.mark = {mark}")
        becomes(started, code, mark)
    (site / "start.pth").unlink()
    becomes(started, code, 0)


def test_a_user_site_appears(slot):
    # The sandbox takes up to a second to open a new site directory, warm or cold.
    started = slot("--no-sandbox")
    user_site = result(started.warm("import site; print('\"%s\"' % site.USER_SITE)"))
    os.makedirs(user_site)
    with open(f"{user_site}/package.py", "w") as file:
        file.write("version = 1")
    becomes(started, VERSION, 1)


def test_a_changed_venv_configuration(slot, site, venv):
    started, code = slot(), "import site; print(int(site.ENABLE_USER_SITE))"
    assert result(started.warm(code)) == 0
    settings = venv / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("= false", "= true"))
    becomes(started, code, 1)


def test_a_replaced_interpreter(slot, site, venv):
    started, code = slot(), "import os; print(os.stat('/proc/self/exe').st_ino)"
    assert result(started.warm(code)) == os.stat(PYTHON).st_ino
    os.replace(shutil.copy(PYTHON, venv / "bin/new"), venv / "bin/python3")
    becomes(started, code, (venv / "bin/python3").stat().st_ino)


def test_a_changed_script_and_sibling(slot, dispatcher):
    started = slot()
    for version in [1, 2]:
        dispatcher.write("package.py", f"version = {version}")
        dispatcher.write("main.py", f"import package; print([package.version, {version}])")
        assert result(started.warm(script="main.py")) == [version] * 2


@pytest.mark.parametrize("granted", ["data/file", "data"])
def test_a_granted_place_is_replaced(slot, dispatcher, granted):
    data = Path(dispatcher.env["HOME"], "data")
    data.mkdir()
    (data / "file").write_text("1")
    started, code = slot(f"--allow-read=~/{granted}"), f"print(open('{data}/file').read())"
    assert result(started.warm(code)) == 1
    replace(data / "file", "2")
    becomes(started, code, 2)
    data.rename(data.with_name("old"))
    data.mkdir()
    (data / "file").write_text("3")
    becomes(started, code, 3)
    assert started.warm(code.replace("/data/", "/old/"))["status"] == "denied"
