import shutil

import pytest

pytest.register_assert_rewrite("warm.support", "warm.comparison", "sandbox.box", "tools.support")

from .comparison import Comparison, other_python
from .support import PYTHON, Slot, make_venv, plain_environment


@pytest.fixture
def dispatcher(dispatcher, tmp_path_factory):
    return plain_environment(dispatcher, tmp_path_factory.mktemp("home"))


@pytest.fixture
def slot(dispatcher):
    """Starts a batch whose next plain Python task is warm."""
    return lambda *flags, **options: Slot(dispatcher, *flags, **options).warm_up()


@pytest.fixture(
    params=[([], {}), ([], {"DISPATCHER_LANDLOCK_ABI": "4"}), (["--no-sandbox"], {})],
    ids=["native", "abi4", "unsandboxed"],
)
def mode(request, dispatcher):
    """The flags for each way of confining a task."""
    flags, env = request.param
    dispatcher.env.update(env)
    return flags


@pytest.fixture(scope="session")
def pristine_venv(tmp_path_factory):
    path = tmp_path_factory.mktemp("pristine")
    make_venv(PYTHON, path)
    return path


@pytest.fixture
def venv(pristine_venv, tmp_path_factory):
    return shutil.copytree(pristine_venv, tmp_path_factory.mktemp("venv") / "venv", symlinks=True)


@pytest.fixture
def site(dispatcher, venv):
    """The site directory of a virtual environment that the dispatcher is started in."""
    dispatcher.env["VIRTUAL_ENV"] = str(venv)
    [site] = venv.glob("lib/python3*/site-packages")
    return site


@pytest.fixture(scope="session", params=["debian", "other"])
def compare(request, binary, tmp_path_factory):
    root, env = tmp_path_factory.mktemp("comparison"), {}
    if request.param == "other":
        # This leaves out whatever start-up code has been installed beside that interpreter.
        make_venv(other_python(), root / "venv")
        env["VIRTUAL_ENV"] = str(root / "venv")
    comparison = Comparison(binary, root, env)
    yield comparison
    comparison.close()
