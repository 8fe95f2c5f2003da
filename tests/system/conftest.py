import pytest

from tests.system import pool as pools
from tests.system.bare import Daemon


@pytest.fixture(scope="session", autouse=True)
def installed():
    pools.install()


@pytest.fixture
def pool():
    pool = pools.Pool()
    yield pool
    pool.stop()
    for name in ("CoreBenchLog", "StartLog"):
        if (path := pools.LOG_DIR / name).exists():
            print(f"--- {name}", *path.read_text(errors="replace").splitlines()[-40:], sep="\n")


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
