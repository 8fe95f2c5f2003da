"""Siblings, hot-unplug and cgroup v2, which only a machine of our own lets us change."""

import contextlib
import os
import time
from pathlib import Path

import psutil
import pytest

from tests.system.bare import TRAPPED, Daemon, competitor, within
from tests.system.pool import alive, sh, until

GROUP = Path("/sys/fs/cgroup/bench")
CPUS = Path("/sys/devices/system/cpu")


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
    directory = tmp_path_factory.mktemp("daemon")
    (directory / "dir_1").mkdir()  # a job, so that no whole-node run takes the emulator's time
    daemon = Daemon(directory, "COREBENCH_INTERVAL = 5", command=within("mount", prelude, TRAPPED))
    os.sched_setaffinity(0, {0})  # or our own polling would drive the workers off
    yield daemon.reaches("ok", 90)
    daemon.stop()


@pytest.fixture(autouse=True)
def show_log(daemon):
    yield
    print(daemon.log())


@contextlib.contextmanager
def setting(path, text):
    before = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(before)


def test_each_worker_runs_on_the_cpu_it_reports(daemon):
    for _ in range(2):
        cpu, worker = daemon.caught()
        places = {worker.cpu_num()}
        worker.resume()
        with contextlib.suppress(psutil.NoSuchProcess):
            while time.sleep(0.1) or alive(worker):
                places.add(worker.cpu_num())
        assert places == {cpu}
        assert f"COREBENCH_CPU={cpu} COREBENCH_MODE=lone" in daemon.ending()
        assert "moved" not in daemon.ending()


def test_a_busy_sibling_drives_the_worker_off_and_blocks_its_core(daemon):
    cpu, worker = daemon.caught()
    before = psutil.cpu_times(percpu=True)[cpu ^ 1].user
    with competitor(cpu ^ 1):
        until(lambda: psutil.cpu_times(percpu=True)[cpu ^ 1].user > before + 0.1, pause=0.1)
        worker.resume()
        assert f"its sibling, CPU {cpu ^ 1}, became busy" in daemon.ending()
        for _ in range(2):
            other, worker = daemon.caught()
            worker.resume()
            assert other // 2 != cpu // 2


def test_a_cpuset_that_changes_mid_run_is_followed(daemon):
    _, worker = daemon.caught()
    with setting(GROUP / "cpuset.cpus", "0-1,6"):
        worker.resume()
        assert "REASON=moved" in daemon.ending()
        until(lambda: daemon.latest("CoreBenchUsableCpus") == 3)
        cpu, worker = daemon.caught()
        worker.resume()
        assert cpu in (0, 1, 6)
    until(lambda: daemon.latest("CoreBenchUsableCpus") == 4)


def test_a_cpu_that_goes_offline_mid_run_is_dropped_and_counts_follow(daemon):
    cpu, worker = daemon.caught()
    with setting(CPUS / f"cpu{cpu}/online", "0"):
        worker.resume()
        assert "REASON=moved" in daemon.ending()
        until(lambda: daemon.latest("CoreBenchThreads") == os.cpu_count() == 7)
        assert (daemon.latest("CoreBenchCores"), daemon.latest("CoreBenchUsableCpus")) == (4, 3)
        assert daemon.latest("CoreBenchScore") > 0


def test_throttling_by_a_quota_is_not_a_slow_cpu(daemon):
    _, worker = daemon.caught()
    with setting(GROUP / "cpu.max", "30000 100000"):
        job = f"echo $$ >{GROUP}/cgroup.procs; while grep -q 'nr_throttled 0' {GROUP}/cpu.stat; do :; done"
        sh("sh", "-c", job)
        worker.resume()
        assert "REASON=throttled" in daemon.ending()
        until(lambda: "room in the cgroup's quota" in (daemon.state / "daemon.json").read_text())
        assert daemon.latest("CoreBenchUsableCpus") == 1
        assert "RESULT" not in daemon.log().partition("REASON=throttled")[2]
