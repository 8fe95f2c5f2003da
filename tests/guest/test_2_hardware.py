"""Siblings, hot-unplug and cgroup v2, which only a machine of our own lets us change."""

import contextlib
import os
import time
from pathlib import Path

import psutil
import pytest

from tests.system.bare import Daemon, competitor
from tests.system.pool import COMMAND, alive, sh, until

GROUP = Path("/sys/fs/cgroup/bench")
CPUS = Path("/sys/devices/system/cpu")
ATTEMPTS = 12


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    sh("systemctl", "stop", "condor.service")
    sh("make", "install-command")
    sh("python3", "-m", "compileall", "-q", "/usr/share/htcondor-corebench")
    Path("/sys/fs/cgroup/cgroup.subtree_control").write_text("+cpuset +cpu")
    GROUP.mkdir()
    (GROUP / "cpuset.cpus").write_text("2-5")
    # With the journal hidden it logs to a file, which is quicker to watch.
    prelude = f"mount -t tmpfs none /run/systemd/journal && echo $$ >{GROUP}/cgroup.procs"
    enter = ("unshare", "--mount", "sh", "-c", f'{prelude} && exec "$@"', "sh", COMMAND)
    directory = tmp_path_factory.mktemp("daemon")
    (directory / "dir_1").mkdir()  # a job, so that no whole-node run takes the emulator's time
    daemon = Daemon(directory, "COREBENCH_INTERVAL = 5", command=enter)
    os.sched_setaffinity(0, {0})  # or our own polling would drive the workers off
    yield daemon.reaches("ok", 90)
    daemon.stop()


@pytest.fixture(autouse=True)
def show_log(daemon):
    yield
    print(daemon.log())


def fresh_worker(daemon):
    """The CPU and the worker of a lone run that was not there before.

    A core run is left to finish: the daemon may put it first until it has a result.
    """
    old = set(daemon.workers().values())

    def alone():
        first = daemon.workers()
        time.sleep(0.2)  # for a second worker to appear
        is_lone = len(first) == 1 and daemon.workers() == first and old.isdisjoint(first.values())
        return is_lone and first.popitem()

    return until(alone, 60, 0.05)


@contextlib.contextmanager
def lone_run(daemon, during, ending):
    """Enters during(cpu, worker) for run after run, and stays in it for the first that has this ending.

    In the emulator a run may be over before we get to it, or be dropped for some other reason.
    """
    for _ in range(ATTEMPTS):
        cpu, worker = fresh_worker(daemon)
        since = len(daemon.log())
        with during(cpu, worker):
            until(lambda worker=worker: not alive(worker), pause=0.1)
            time.sleep(0.5)  # for the log
            if f"COREBENCH_CPU={cpu} COREBENCH_MODE=lone COREBENCH_{ending}" in daemon.log()[since:]:
                yield cpu
                return
    pytest.fail(f"none of {ATTEMPTS} runs ended with {ending}")


@contextlib.contextmanager
def setting(path, text):
    before = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(before)


def test_each_worker_runs_on_the_cpu_it_reports(daemon):
    places = []

    @contextlib.contextmanager
    def watching(_, worker):
        places.clear()
        with contextlib.suppress(psutil.NoSuchProcess):
            while time.sleep(0.1) or alive(worker):
                places.append(worker.cpu_num())
        yield

    def sighted():
        with lone_run(daemon, watching, "SCORE") as cpu:
            assert set(places) <= {cpu}
            return places

    for _ in range(2):
        until(sighted, 90)


def test_a_busy_sibling_drives_the_worker_off_and_blocks_its_core(daemon):
    with lone_run(daemon, lambda cpu, _: competitor(cpu ^ 1), "REASON=sibling-busy") as cpu:
        assert f"its sibling, CPU {cpu ^ 1}, became busy" in daemon.log()
        for _ in range(2):
            assert fresh_worker(daemon)[0] // 2 != cpu // 2


def test_a_cpuset_that_changes_mid_run_is_followed(daemon):
    with lone_run(daemon, lambda *_: setting(GROUP / "cpuset.cpus", "0-1,6"), "REASON=moved"):
        until(lambda: daemon.latest("CoreBenchUsableCpus") == 3)
        assert fresh_worker(daemon)[0] in (0, 1, 6)
    until(lambda: daemon.latest("CoreBenchUsableCpus") == 4)


def test_a_cpu_that_goes_offline_mid_run_is_dropped_and_counts_follow(daemon):
    with lone_run(daemon, lambda cpu, _: setting(CPUS / f"cpu{cpu}/online", "0"), "REASON=moved"):
        until(lambda: daemon.latest("CoreBenchThreads") == os.cpu_count() == 7)
        assert (daemon.latest("CoreBenchCores"), daemon.latest("CoreBenchUsableCpus")) == (4, 3)
        assert daemon.latest("CoreBenchScore") > 0


def test_throttling_by_a_quota_is_not_a_slow_cpu(daemon):
    with lone_run(daemon, lambda *_: setting(GROUP / "cpu.max", "30000 100000"), "REASON=throttled"):
        until(lambda: "room in the cgroup's quota" in (daemon.state / "daemon.json").read_text())
        assert daemon.latest("CoreBenchUsableCpus") == 1
        assert "RESULT" not in daemon.log().partition("REASON=throttled")[2]
