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
    """A lone worker that has only just begun."""
    old = set(daemon.workers().values())
    return until(
        lambda: len(new := daemon.workers()) == 1 and not old & set(new.values()) and new, 60, 0.1
    ).popitem()


def test_each_worker_runs_on_the_cpu_it_reports(daemon):
    for _ in range(2):
        cpu, worker = fresh_worker(daemon)
        since, places = len(daemon.log()), set()
        with contextlib.suppress(psutil.NoSuchProcess):
            while alive(worker):
                places.add(worker.cpu_num() if worker.cpu_affinity() == [cpu] else cpu)
                time.sleep(0.3)
        assert places == {cpu}
        assert f"COREBENCH_CPU={cpu} " in until(lambda since=since: daemon.log()[since:])


def test_a_busy_sibling_drives_the_worker_off_and_blocks_its_core(daemon):
    def driven_off():
        """False if the run ended first, as when the emulator's own tasks contend for the CPU."""
        since = len(daemon.log())
        cpu, worker = fresh_worker(daemon)
        with competitor(cpu ^ 1):
            until(lambda: not alive(worker), 5)
            time.sleep(0.5)  # for the log
            if f"its sibling, CPU {cpu ^ 1}, became busy" not in daemon.log()[since:]:
                return False
            for _ in range(2):
                assert fresh_worker(daemon)[0] // 2 != cpu // 2
        return True

    until(driven_off, 90)


def test_a_cpuset_that_changes_mid_run_is_followed(daemon):
    fresh_worker(daemon)
    (GROUP / "cpuset.cpus").write_text("0-1,6")
    until(lambda: daemon.latest("CoreBenchUsableCpus") == 3)
    assert "REASON=moved" in daemon.log()
    assert fresh_worker(daemon)[0] in (0, 6)


def test_a_cpu_that_goes_offline_mid_run_is_dropped_and_counts_follow(daemon):
    (GROUP / "cpuset.cpus").write_text("4-7")
    until(lambda: daemon.latest("CoreBenchUsableCpus") == 4)
    cpu, _ = fresh_worker(daemon)
    since = len(daemon.log())
    Path(f"/sys/devices/system/cpu/cpu{cpu}/online").write_text("0")
    until(lambda: daemon.latest("CoreBenchThreads") == os.cpu_count() == 7)
    assert (daemon.latest("CoreBenchCores"), daemon.latest("CoreBenchUsableCpus")) == (4, 3)
    assert (
        daemon.log()[since:].splitlines()[0].endswith(f"CPU={cpu} COREBENCH_MODE=lone COREBENCH_REASON=moved")
    )
    assert daemon.latest("CoreBenchScore") > 0


def test_throttling_by_a_quota_is_not_a_slow_cpu(daemon):
    def throttle_a_worker():
        """Anything else may drive the worker off before it has used up the quota, so this is repeated."""
        (GROUP / "cpu.max").write_text("400000 100000")
        _, worker = fresh_worker(daemon)
        results = daemon.log().count("RESULT")
        (GROUP / "cpu.max").write_text("30000 100000")
        until(lambda: not alive(worker))
        time.sleep(1)
        assert daemon.log().count("RESULT") == results
        return "REASON=throttled" in daemon.log()

    until(throttle_a_worker, 120)
    until(lambda: "room in the cgroup's quota" in (daemon.state / "daemon.json").read_text())
    assert daemon.latest("CoreBenchUsableCpus") == 1
