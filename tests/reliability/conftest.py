import pytest

# Borrowed before their own directories have registered them.
pytest.register_assert_rewrite("operations.support", "serve.support")

from operations.support import Jobs
from serve.support import Server


@pytest.fixture
def jobs(dispatcher):
    started = Jobs(dispatcher)
    yield started
    started.close()


@pytest.fixture
def serve(dispatcher):
    started = []

    def start(*options, **keywords):
        started.append(Server(dispatcher.start("serve", *options, **keywords)))
        return started[-1]

    yield start
    for server in started:
        server.close()
