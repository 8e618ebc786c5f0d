import pytest

pytest.register_assert_rewrite("operations.support", "operations.readers", "tools.support")

from .support import Jobs


@pytest.fixture
def jobs(dispatcher):
    started = Jobs(dispatcher)
    yield started
    started.close()
