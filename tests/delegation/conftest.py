import contextlib
import os
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("delegation.programs", "delegation.support")
# Borrowed before their own directories have registered them.
pytest.register_assert_rewrite(
    "mcp_protocol.support", "operations.support", "serve.support", "tools.support"
)

from operations.support import Jobs
from tools.server import Server as Site

from .support import KEYS, Gate, Model


@pytest.fixture(autouse=True)
def bare_environment(dispatcher, tmp_path_factory):
    """No real key, setting or agent program of the user's is within reach."""
    programs = tmp_path_factory.mktemp("bin")
    dispatcher.env = {
        "PATH": f"{programs}:{Path(sys.executable).parent}:{os.defpath}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "DISPATCHER_STATE_DIR": str(dispatcher.state),
        **{f"{provider.upper()}_API_KEY": key for provider, key in KEYS.items()},
    }
    return programs


@pytest.fixture
def programs(bare_environment):
    """An empty directory at the front of PATH."""
    return bare_environment


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def provider():
    """Tests that hold for every wire format parametrize it."""
    return "openai"


@pytest.fixture
def start_model(stack, provider):
    return lambda script: stack.enter_context(Model(script, provider))


@pytest.fixture
def agent(dispatcher, start_model):
    """Runs one goal, and returns its outcome and the model."""

    def run(script, *flags, goal="main", **options):
        model = start_model(script)
        [outcome] = dispatcher.lines("agent", *model.flags, *flags, goal, **options)
        assert model.rejections == []
        return outcome, model

    return run


@pytest.fixture
def start_site(stack):
    return lambda: stack.enter_context(contextlib.closing(Site()))


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def jobs(dispatcher):
    with contextlib.closing(Jobs(dispatcher)) as jobs:
        yield jobs


@pytest.fixture
def out(dispatcher):
    """A directory to grant."""
    (dispatcher.cwd / "out").mkdir()
    return dispatcher.cwd / "out"
