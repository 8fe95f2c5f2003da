import pytest

from tests.system import pool as pools
from tests.system.bare import Daemon


@pytest.fixture(scope="session", autouse=True)
def installed():
    pools.install()


@pytest.fixture
def pool():
    with pools.Pool() as pool:
        yield pool


@pytest.fixture
def journald():
    with pools.journald():
        yield


@pytest.fixture
def start(tmp_path):
    """Starts bare daemons, and checks their whole output at the end."""
    started = []

    def start(config="COREBENCH_INTERVAL = 5", directory=tmp_path, **options):
        started.append(Daemon(directory, config, **options))
        return started[-1]

    yield start
    for daemon in started:
        print(daemon.log())
        daemon.stop()
