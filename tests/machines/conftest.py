from contextlib import closing

import pytest

pytest.register_assert_rewrite(
    "machines.sshd", "machines.support", "operations.support", "operations.readers"
)

from operations.support import Jobs

from .sshd import Fleet, Kit


@pytest.fixture(scope="session")
def kit(binary):
    with closing(Kit(binary)) as made:
        yield made


@pytest.fixture
def fleet(kit, dispatcher, tmp_path_factory):
    with closing(Fleet(kit, dispatcher, tmp_path_factory.mktemp("ssh"))) as started:
        yield started


@pytest.fixture
def host(fleet):
    return fleet.add("a")


@pytest.fixture
def jobs(dispatcher):
    with closing(Jobs(dispatcher)) as started:
        yield started
