import contextlib
import os
from pathlib import Path

import pytest
from events import Watched
from harness import REPOSITORY, Dispatcher

# test_docs.py borrows it, perhaps before its own directory has registered it.
pytest.register_assert_rewrite("machines.sshd")


@pytest.fixture(scope="session")
def binary():
    path = Path(os.environ.get("DISPATCHER_BINARY", REPOSITORY / "target/debug/dispatcher"))
    assert path.is_file(), f"{path} is missing: tests/run builds it"
    return path.resolve()


@pytest.fixture
def dispatcher(binary, tmp_path, tmp_path_factory):
    started = Dispatcher(binary, tmp_path, state=tmp_path_factory.mktemp("state"))
    yield started
    started.close()


@pytest.fixture
def watch():
    """Gets hold of a process by its pid, and kills it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda pid: stack.enter_context(contextlib.closing(Watched(int(pid))))


def pytest_terminal_summary(terminalreporter):
    if os.geteuid() != 0:
        terminalreporter.write_line(
            "NOT RUN: the half of the sandbox tests that needs root. Run tests/run as root for it.",
            yellow=True,
        )
