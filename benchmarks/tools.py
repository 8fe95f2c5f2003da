"""The contestants, and a job to put in their way."""

import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.system.bare import Daemon

CHECKOUT = Path(__file__).parents[1]
OURS = str(Path(sys.executable).with_name("condor_corebench"))
CPU, OTHER_CPU = sorted(os.sched_getaffinity(0))[-1], sorted(os.sched_getaffinity(0))[0]
STOCK = ("condor_kflops", "condor_mips")
PEERS = (*STOCK, "DB12")
DB12 = """
import logging, sys
sys.path.insert(0, sys.argv[1])
import db12
logging.disable()
print('DB12 =', db12.single_dirac_benchmark(1)['NORM'])
"""
JOB = """
import os, select, sys, time
print(flush=True)
place = int(sys.stdin.readline())
wall, cpu = time.monotonic(), time.thread_time()
os.sched_setaffinity(0, {place})
while not select.select([0], [], [], 0)[0]: pass
print(time.monotonic() - wall - (time.thread_time() - cpu))
"""


@dataclass
class Outcome:
    value: float
    wall_s: float
    cpu_s: float
    peak_mb: float
    text: str


def db12(python, folder=CHECKOUT / "build/db12"):
    return [*python, "-Bc", DB12, folder]


def contestants():
    root = subprocess.check_output([CHECKOUT / "tests/sandbox", "--root"], text=True).strip()
    found = {name: ["chroot", root, f"/usr/libexec/condor/{name}"] for name in STOCK}
    for name in STOCK:
        if (path := CHECKOUT / "build/condor25/libexec/condor" / name).exists():
            found[f"{name} 25"] = [path]
    return {
        **found,
        "DB12": db12([sys.executable]),
        "run --quick": [OURS, "run", "--quick", "--json"],
        "run": [OURS, "run", "--json"],
    }


def timed(command, cpu=None, keep=True, check=True, **options):
    """A command that fails raises or, without `check`, counts as one that never gives a figure."""
    pinned = [] if cpu is None else ["taskset", "-c", str(cpu)]
    start = time.monotonic()
    with subprocess.Popen(
        [*pinned, *command], stdout=subprocess.PIPE if keep else subprocess.DEVNULL, text=True, **options
    ) as process:
        text = process.stdout.read() if keep else ""
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, process.returncode = time.monotonic() - start, os.waitstatus_to_exitcode(status)
    if process.returncode and check:
        raise subprocess.CalledProcessError(process.returncode, command, text)
    if process.returncode:
        return Outcome(None, math.inf, math.inf, usage.ru_maxrss / 1024, text)
    figure = re.match(r"\w+ = (\S+)", text)
    value = json.loads(text).get("score") if text[:1] == "{" else figure and float(figure[1])
    return Outcome(value, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, text)


class Job:
    """A busy loop in its own scheduling group, as HTCondor's jobs are, that times its own waiting."""

    def __init__(self):
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        self._process = subprocess.Popen([sys.executable, "-c", JOB], **options)
        self._process.stdout.readline()

    def land(self, cpu):
        print(cpu, file=self._process.stdin, flush=True)
        return self

    def lost_s(self):
        return float(self._process.communicate("\n")[0])


def landings(count, command):
    """What a job loses when it lands on the daemon's worker, and how often the worker left for that reason.

    Every landing counts, unless the worker had left that CPU before the job was sent.
    """
    with tempfile.TemporaryDirectory() as directory:
        daemon, losses = Daemon(Path(directory), "COREBENCH_INTERVAL = 5", [command]).reaches("ok"), []
        before, chance = daemon.log().count("contended"), random.Random(1)
        while len(losses) < count:
            job, (cpu, worker) = Job(), daemon.worker()
            time.sleep(chance.uniform(0, 0.2))  # from loading numpy to the last pass
            landed = daemon.workers().get(cpu) == worker
            job.land(cpu)
            time.sleep(0.3)
            lost_s = job.lost_s()
            losses += [lost_s] if landed else []
        daemon.stop()
        return losses, daemon.log().count("contended") - before


def variation(values):
    return statistics.stdev(values) / statistics.fmean(values)


def table(headers, rows):
    for row in [headers, ["---"] * len(headers), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
