import contextlib

import pytest

pytest.register_assert_rewrite("tools.support")

from events import read_line

from .server import Server
from .support import DECOY


@pytest.fixture(autouse=True)
def bare_environment(dispatcher):
    """Some tests read a process's environment, and a failure would print it."""
    kept = ["PATH", "VIRTUAL_ENV", "DISPATCHER_STATE_DIR"]
    dispatcher.env = {name: value for name, value in dispatcher.env.items() if name in kept}


@pytest.fixture
def home(dispatcher, bare_environment, tmp_path_factory):
    """The dispatcher's HOME, beside its working directory, with a file named `decoy`."""
    home = tmp_path_factory.mktemp("home").resolve()
    (home / "decoy").write_text(DECOY)
    dispatcher.env["HOME"] = str(home)
    return home


@pytest.fixture
def start_server():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Server(**options)))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def watch(watch, dispatcher):
    """Gets hold of the process that writes its pid to the named file."""
    return lambda name: watch(read_line(dispatcher.cwd / name))
