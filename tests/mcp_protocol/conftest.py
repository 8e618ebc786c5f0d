import contextlib
import os

import pytest

pytest.register_assert_rewrite("mcp_protocol.support")

from .support import HANDSHAKE, NODE_MODULES, Client


@pytest.fixture(autouse=True)
def bare_environment(dispatcher):
    """Servers inherit it, and a failure could print it."""
    dispatcher.env = {name: dispatcher.env[name] for name in ["PATH", "DISPATCHER_STATE_DIR"]}


@pytest.fixture(scope="session")
def node_environment():
    assert NODE_MODULES.is_dir(), f"{NODE_MODULES} is missing: tests/setup installs it"
    return {"PATH": os.environ["PATH"], "NODE_PATH": str(NODE_MODULES)}


@pytest.fixture
def connect(dispatcher):
    with contextlib.ExitStack() as stack:

        def start(*options, revision=HANDSHAKE, **keywords):
            client = Client(dispatcher.start("mcp", *options, **keywords))
            stack.callback(client.close)
            client.connect(revision)
            return client

        yield start
