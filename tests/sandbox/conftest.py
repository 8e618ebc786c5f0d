"""Every test that takes a `box` runs as each user, at each Landlock ABI."""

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


@pytest.fixture(
    params=[0, NOBODY] if IS_ROOT else [os.geteuid()], ids=lambda uid: "user" if uid else "root"
)
def uid(request):
    return request.param


@pytest.fixture(params=[1, 4, None], ids=["abi1", "abi4", "native"])
def abi(request):
    return request.param


@pytest.fixture
def box(public_binary, public, uid, abi):
    with tempfile.TemporaryDirectory(dir=public) as root:
        os.chmod(root, 0o755)
        box = Box(public_binary, Path(root), uid, abi)
        yield box
        box.close()
