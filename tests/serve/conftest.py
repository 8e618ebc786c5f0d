import sys

import pytest
from harness import REPOSITORY

pytest.register_assert_rewrite("serve.support")
sys.path.insert(0, str(REPOSITORY / "scripts/client"))

from .support import Server


@pytest.fixture
def serve(dispatcher):
    started = []

    def start(*options, **keywords):
        started.append(Server(dispatcher.start("serve", *options, **keywords)))
        return started[-1]

    yield start
    for server in started:
        server.close()
