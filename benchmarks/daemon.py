"""The daemon's own costs. Runs inside tests/sandbox: python3 -m benchmarks.daemon [PART...]."""

import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tools import CPU, Job, table, timed
from corebench.process import forked
from tests.system.bare import Daemon
from tests.system.pool import COMMAND, CONFIG_D, STATE_DIR, Pool, install, sh, stock, until


def bare(config, **options):
    return Daemon(Path(tempfile.mkdtemp()), config, **options)


def cpu_s(process):
    """With the children that it has waited for."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9 + sum(
        process.cpu_times()[2:4]
    )


def pss_mb(process):
    return sum(each.memory_full_info().pss for each in [process, *process.children()]) / 1e6


def waiting():
    pool = Pool().start(stock() + "DAEMON_LIST = MASTER COLLECTOR STARTD\nCOREBENCH_INTERVAL = 1d")
    until(lambda: "next round" in sh(COMMAND, "status", check=False), 300, pause=5)
    time.sleep(10)
    daemon, seconds = pool.daemon(), 620  # takes in two heartbeats and a query of the startd
    before = cpu_s(daemon)
    time.sleep(seconds)
    yield (
        "Waiting between rounds, under a startd",
        f"{(cpu_s(daemon) - before) / seconds:.4%} of a core, {pss_mb(daemon):.1f} MB PSS, "
        f"{daemon.memory_info().rss / 1e6:.1f} MB RSS",
    )
    pool.stop()


def full_node():
    daemon = bare("COREBENCH_INTERVAL = 900").reaches("ok")
    until(lambda: "next round" in daemon.command("status").stdout, 60, pause=3)
    jobs = [Job().land(cpu) for cpu in os.sched_getaffinity(0)]
    daemon.command("remeasure")
    runs = daemon.log().count(" run")
    time.sleep(20)  # the looks have slowed to their steady pace
    before = cpu_s(daemon.process)
    time.sleep(45)
    share = (cpu_s(daemon.process) - before) / 45
    yield (
        "Waiting for a gap on a full node",
        f"{share:.4%} of a core, {daemon.log().count(' run') - runs} workers started",
    )
    for job in jobs:
        job.lost_s()
    daemon.stop()


def restart():
    first, times = bare("").reaches("ok"), []
    first.stop()
    for _ in range(11):
        start = time.monotonic()
        daemon = Daemon(first.directory)
        until(lambda daemon=daemon: daemon.latest("CoreBenchScore"), pause=0.005)
        times.append(time.monotonic() - start)
        daemon.stop()
    yield "Restart to the first ad with scores", f"{median(times):.2f} s"


def competition():
    """Quiet and disturbed spells alternate, since the host's own speed drifts."""
    daemon, chance, errors = bare("COREBENCH_INTERVAL = 5"), random.Random(1), []
    for _ in range(2):
        time.sleep(22)
        quiet, first, end = daemon.latest("CoreBenchScore"), len(daemon.ads), time.monotonic() + 30
        while time.monotonic() < end:
            job = Job().land(chance.choice(sorted(os.sched_getaffinity(0))))
            time.sleep(chance.uniform(0.05, 1))
            job.lost_s()
            time.sleep(chance.uniform(0.05, 1))
        errors += [abs(ad["CoreBenchScore"] / quiet - 1) for ad in daemon.ads[first:]]
    dropped = daemon.log().count("REJECTED")
    yield (
        "With a competitor coming and going",
        f"{len(errors)} ads, at most {max(errors):.1%} off; {dropped} runs dropped",
    )
    daemon.stop()


def rounds():
    """Real workers, with their timed part and the looks cut short so that it takes minutes."""
    hurry = (
        "import sys; sys.path.insert(0, '/usr/share/htcondor-corebench')\n"
        "from corebench.daemon import loop, planner; from corebench.measure import runner, worker\n"
        "loop.LOOK_S, worker.TIMED_S, runner.NODE_TIMED_S, after = 0.03, 0, 0, planner.after_look\n"
        "planner.after_look = lambda *given: planner.replace(after(*given), due=0)\n"
        "from corebench.cli.main import main; main()"
    )
    daemon, sizes = bare("", command=["taskset", "-c", str(CPU), "python3", "-c", hurry]).reaches("ok"), []
    for mark in (100, 1000):
        until(
            lambda mark=mark: (
                json.loads((daemon.state / "state.json").read_text())["results"][-1]["round"] >= mark
            ),
            1500,
            2,
        )
        sizes.append(f"{daemon.process.memory_info().rss / 1e6:.1f} MB RSS after {mark}")
    yield "Memory over rounds", ", ".join(sizes)
    daemon.stop()


def boot():
    (CONFIG_D / "90-corebench.conf").write_text(sh(COMMAND, "config") + "\n")
    times = []
    for _ in range(9):
        shutil.rmtree(STATE_DIR, ignore_errors=True)
        times.append(timed(["setpriv", "--reuid=condor", COMMAND, "boot"]).wall_s)
        assert (STATE_DIR / "state.json").exists()
    yield "The boot run", f"{median(times):.1f} s, at most {max(times):.1f}"


def forks():
    start = time.monotonic()
    with forked([("idle", lambda _: time.sleep(60))] * 256):
        pass
    yield "Starting and ending a worker, of 256", f"{(time.monotonic() - start) / 0.256:.1f} ms"


PARTS = {part.__name__: part for part in (restart, boot, forks, full_node, competition, waiting, rounds)}

if __name__ == "__main__":
    install()
    table(["", "Measured"], [row for name in sys.argv[1:] or PARTS for row in PARTS[name]()])
