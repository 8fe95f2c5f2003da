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

from benchmarks.tools import CPU, Job, landings, table, timed
from corebench.machine.node import identity, read_node
from corebench.machine.sysfs import HOST
from corebench.measure.score import REFERENCE_KFLOPS
from corebench.process import forked
from corebench.state.directory import save
from corebench.state.history import History
from tests.simulation import FullNode, white_noise
from tests.system.bare import AGENT, Daemon, competitor
from tests.system.pool import COMMAND, CONFIG_D, STATE_DIR, Pool, install, journald, sh, stock, until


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
    """With five years in its trend, a journal, and a file of metrics."""
    state = Path("/var/tmp/waiting")
    sh("install", "-d", "-o", "condor", state)
    save(state, identity(read_node(HOST)), History(trend=FullNode(white_noise(1)).wait(5 * 8760).trend))
    knobs = f"COREBENCH_INTERVAL = 1d\nCOREBENCH_STATE_DIR = {state}\nCOREBENCH_METRICS_FILE = {state}/a.prom"
    with journald():
        yield from _waiting(Pool().start(f"{stock()}DAEMON_LIST = MASTER COLLECTOR STARTD\n{knobs}"))


def _waiting(pool):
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


def full_pool():
    """What jobs wait for their CPU is measured with and without our runs, in alternating spells."""

    def waited_s():
        return sum(int(Path(f"/proc/{job.pid}/schedstat").read_text().split()[1]) for job in jobs) / 1e9

    def kflops(origin):
        results = json.loads((STATE_DIR / "state.json").read_text())["results"]
        samples = (each["samples"] for each in results if (each["mode"], each["origin"]) == ("lone", origin))
        return median(REFERENCE_KFLOPS * numbers[2] for each in samples for numbers in each.values())

    age_s, spell_s, lost, runs = 5, 25, {}, {}
    pool = Pool().start(f"{stock()}COREBENCH_MAX_AGE = {age_s}")
    time.sleep(15)
    jobs = pool.fill()
    pool.reconfigure("NEGOTIATOR_INTERVAL = 3600")
    for age in ("never", age_s, "never", age_s):
        pool.reconfigure(f"COREBENCH_MAX_AGE = {age}")
        time.sleep(2)
        before, count = waited_s(), pool.log().count("MODE=")
        time.sleep(spell_s)
        lost[age] = lost.get(age, 0) + waited_s() - before
        runs[age] = runs.get(age, 0) + pool.log().count("MODE=") - count
    extra_s, idle, busy = lost[age_s] - lost["never"], kflops("round"), kflops("provisional")
    yield (
        f"Runs in {2 * spell_s} s with a job on every CPU",
        f"{runs[age_s]} at {age_s} s; {runs['never']} with never",
    )
    yield (
        "The jobs lose",
        f"{extra_s * age_s / 2 / spell_s:.2f} s for each age, {extra_s / runs[age_s]:.2f} s a run",
    )
    yield "KFlops beside a job", f"{busy:,.0f}, {busy / idle - 1:+.1%} from the idle {idle:,.0f}"
    pool.stop()


def landing():
    losses, dropped = landings(200, COMMAND)
    figures = f"{1000 * median(losses):.1f} ms, at most {1000 * max(losses):.1f}"
    yield f"A job that lands on a worker loses, of {len(losses)}", f"{figures}; {dropped} runs dropped"


def agents():
    with competitor(*os.sched_getaffinity(0), command=("python3", "-c", AGENT)):
        daemon = bare("COREBENCH_INTERVAL = 5")
        time.sleep(90)
    counts = (daemon.log().count(word) for word in ("RESULT", "MODE=node COREBENCH_SCORE", "REJECTED"))
    yield (
        "With 6 ms in every 100 taken on each CPU",
        "{} results, {} of the whole node; {} dropped".format(*counts),
    )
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
        "from corebench.daemon import schedule, planner, step; from corebench.measure import runner, worker\n"
        "worker.TIMED_S = worker.PROBES_S = runner.NODE_TIMED_S = 0; after = schedule.after_look\n"
        "watch = step.activity.watch; step.activity.watch = lambda *given: watch(*given[:2], 0.03)\n"
        "schedule.after_look = lambda *given: schedule.replace(after(*given), due=0)\n"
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


PARTS = {
    part.__name__: part
    for part in (restart, boot, forks, full_node, full_pool, landing, agents, competition, waiting, rounds)
}

if __name__ == "__main__":
    install()
    table(["", "Measured"], [row for name in sys.argv[1:] or PARTS for row in PARTS[name]()])
