import contextlib
import os
import subprocess
import sys

import pytest

pytest.register_assert_rewrite("mcp_protocol.support")

from .support import HANDSHAKE, NODE_MODULES, PEERS, Client, configure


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


@pytest.fixture
def scripted(dispatcher):
    """Configures `peers/scripted.py` as the server `s`, and starts it if it is to use HTTP."""
    with contextlib.ExitStack() as stack:

        def start(transport, *flags):
            args = ["-S", str(PEERS / "scripted.py"), transport, *flags]
            if transport == "stdio":
                return configure(dispatcher, s={"command": sys.executable, "args": args})
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            server = subprocess.Popen([sys.executable, *args], cwd=dispatcher.cwd, env={}, **pipes)
            port = int(stack.enter_context(server).stdout.readline())
            return configure(dispatcher, s={"url": f"http://127.0.0.1:{port}/mcp"})

        yield start
