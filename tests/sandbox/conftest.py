"""A test that takes a `box` runs as root and as an ordinary user, at the kernel's Landlock ABI.

Two marks change that:

- `every_abi` adds ABI 1 and 4. Use it for what an older Landlock leaves to seccomp and the broker:
  truncation, renames and links, requests to devices, TCP, signals and abstract sockets.
- `one_user` leaves out root. Use it where privileges play no part, as in the parsing of a flag.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("sandbox.box")

from .box import IS_ROOT, NOBODY, Box


@pytest.fixture(scope="session")
def public():
    """A directory that every user can enter, as pytest's own is not."""
    with tempfile.TemporaryDirectory(prefix="sandbox-", dir="/tmp") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory).resolve()


@pytest.fixture(scope="session")
def public_binary(binary, public):
    copy = Path(shutil.copy(binary, public / "dispatcher"))
    copy.chmod(0o755)
    return copy


def pytest_generate_tests(metafunc):
    if "box" not in metafunc.fixturenames:
        return
    users = {"user": NOBODY if IS_ROOT else os.geteuid()}
    if IS_ROOT and not metafunc.definition.get_closest_marker("one_user"):
        users["root"] = 0
    abis = {"native": None}
    if metafunc.definition.get_closest_marker("every_abi"):
        abis.update(abi1=1, abi4=4)
    metafunc.parametrize("uid", users.values(), ids=users)
    metafunc.parametrize("abi", abis.values(), ids=abis)


@pytest.fixture
def box(public_binary, public, uid, abi):
    with tempfile.TemporaryDirectory(dir=public) as root:
        os.chmod(root, 0o755)
        box = Box(public_binary, Path(root), uid, abi)
        yield box
        box.close()
