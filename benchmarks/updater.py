"""The updater on a real schedd. Runs inside tests/sandbox: python3 -m benchmarks.updater [PART...]."""

import contextlib
import random
import re
import sys
import threading
import time
from functools import partial
from statistics import median

import psutil

from benchmarks.commands import template
from benchmarks.tools import table
from corebench.condor import bindings
from corebench.pool import updater
from tests.system.pool import COMMAND, Pool, install, sh, stock, until

JOB = "executable = /bin/true\n+BenchmarkJob = True"


def access_point(config=""):
    """No negotiator, so that idle jobs stay so."""
    config = f"{sh(COMMAND, 'config', '--schedd')}\nDAEMON_LIST = MASTER COLLECTOR SCHEDD STARTD\n{config}"
    pool = Pool().start(f"{stock()}MAX_JOBS_PER_SUBMISSION = 50000\n{config}")
    pool.scored()
    return pool, re.sub(r"(?m)^(LastHeardFrom|Updates\w+) .*\n", "", sh("condor_status", "-long") + "\n")


def advertise(slot, drift=0.0):
    """1,000 machines, no two with the same memory or disk."""
    names = {"Name": '"slot1@m%(n)d"', "Machine": '"m%(n)d"', "CoreBenchScore": "%(score)f"}
    sizes = {"TotalSlotMemory": "%(memory)d", "TotalSlotDisk": "%(disk)d", "CoreBenchStatus": '"ok"'}
    text, chance = template(slot, **names, **sizes), random.Random(1)
    facts = (
        {"n": n, "score": chance.gauss(70, 10) + drift, "memory": 1000 + 17 * n, "disk": 10**7 + n}
        for n in range(1000)
    )
    sh(
        "condor_advertise",
        "-multiple",
        "-tcp",
        "UPDATE_STARTD_AD",
        input="\n".join(text % each for each in facts),
    )
    time.sleep(2)


@contextlib.contextmanager
def watched(process):
    """Yields a list of the resident megabytes of the process and its children."""
    sizes, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.05):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(sum(each.memory_info().rss for each in [process, *process.children()]) / 1e6)

    threading.Thread(target=watch).start()
    try:
        yield sizes
    finally:
        stop.set()


def crowded():
    for state, more in (("held", "hold = true"), ("idle", "")):
        pool, slot = access_point()
        advertise(slot)
        waits = []
        with watched(until(lambda pool=pool: pool.process("condor_corebench updater"))) as sizes:
            pool.submit(f"{JOB}\n{more}", 50_000)
            for turn in range(8):  # first while those are new, and then while they are looked over
                if turn == 4:
                    until(
                        lambda: (
                            not sh(
                                "condor_q",
                                "-all",
                                "-constraint",
                                "isUndefined(MinDecile)",
                                "-limit",
                                1,
                                "-af",
                                "ProcId",
                            )
                        ),
                        300,
                        3,
                    )
                time.sleep(random.uniform(0, 3))
                cluster, start = pool.submit(JOB, user="bob"), time.monotonic()
                until(
                    lambda pool=pool, cluster=cluster: pool.jobs(cluster, "MinDecile")[0]["MinDecile"],
                    400,
                    0.3,
                )
                waits.append(time.monotonic() - start)
        pool.stop()
        found = f"{median(waits):.1f} s, at most {max(waits):.1f} s; {max(sizes):.0f} MB"
        yield f"A new job's wait beside another user's 50,000 {state} jobs, and the updater's memory", found


def distinct():
    def one_pass(looking_over):
        start = time.monotonic()
        done = bindings.call(
            "make a pass", partial(updater.update, last=updater.Pass(), looking_over=looking_over), 300
        )
        return f"{time.monotonic() - start:.1f} s, {sum(done.edits.values()):,} edits"

    pool, slot = access_point("SCHEDD_CRON_JOBLIST =")
    advertise(slot)
    pool.submit(f"{JOB}\nrequest_memory = 100 + 8 * $(ProcId)", 2000)
    pool.submit(f"{JOB}\nrequirements = ClusterId > 0 && QDate > ProcId", user="bob")
    yield "A pass over 2,000 jobs with distinct memory requests, on 1,000 machines", one_pass(False)
    for drift in (0.1, -0.1):
        advertise(slot, drift)
        yield f"The same after every score has moved by {drift}", one_pass(True)
    pool.stop()


if __name__ == "__main__":
    install()
    parts = {"crowded": crowded, "distinct": distinct}
    table(["", "Measured"], [row for name in sys.argv[1:] or parts for row in parts[name]()])
