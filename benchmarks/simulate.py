"""The daemon's own step on simulated workers of 256 threads: python -m benchmarks.simulate [PART...]."""

import math
import multiprocessing
import sys
from statistics import median

from benchmarks.tools import table
from corebench.daemon import schedule
from corebench.measure.results import Mode
from corebench.state.comparison import FAULT
from corebench.state.format import State, encode
from tests.simulation import Worker

MONTH_H = 30 * 24
OCCUPANCIES = (0.6, 0.95, 1)
# The simulated jobs move every 10 minutes, so looking every 15 s would only take longer.
schedule.MAX_RETRY_S = 300.0


def each(function, cases):
    with multiprocessing.Pool() as pool:
        return pool.starmap(function, cases, 1)


def flips(worker, hours):
    count, end, unhealthy = 0, worker.now + 3600 * hours, bool(worker.health_reason)
    while worker.now < end:
        before = worker.history.health
        worker.step()
        if worker.history.health is not before and bool(worker.health_reason) != unhealthy:
            count, unhealthy = count + 1, not unhealthy
    return count


def month(occupancy, seed):
    """With an update that costs a fifth of the speed, and ten days with a neighbour that costs as much."""
    worker = Worker(occupancy, seed)
    alarms = flips(worker, MONTH_H / 3)
    worker.release, worker.clock = "6.2", 0.8
    alarms += flips(worker, MONTH_H / 3)
    worker.neighbour = 0.8
    alarms += flips(worker, MONTH_H / 3)
    cost_s = (worker.cpu_s[Mode.SHARED] + worker.cpu_s[Mode.SHARED_PROBE]) / MONTH_H
    return alarms, worker.oldest_s / 3600, cost_s, len(encode(State("", "", worker.history))) // 1024


def months():
    speeds = [each for pair in Worker.NOISE["speeds"] if isinstance(pair, list) for each in pair]
    below = sum(speed < 1 - FAULT for speed in speeds)
    print(
        f"Recorded probes: {len(speeds)}, from {min(speeds)} to {max(speeds)}; {below} cross the alarm line\n"
    )
    rows = []
    for occupancy in OCCUPANCIES:
        alarms, ages, costs, sizes = zip(*each(month, [(occupancy, seed) for seed in range(34)]))
        figures = f"{max(ages):.2f} h", f"{max(costs):.2f} s", f"{max(sizes)} kB"
        rows.append([f"{occupancy:.0%}", len(alarms), sum(alarms), *figures])
    table(
        ["Occupancy", "Node-months", "False alarms", "Oldest result", "Beside jobs, per hour", "State"], rows
    )


def slow_clock(occupancy, seed):
    worker = Worker(occupancy, seed).wait(12 + seed / 100)
    worker.clock = 0.85
    return worker.hours_until(lambda: "than before" in worker.health_reason, 24)


def slow_core(occupancy, seed):
    worker = Worker(occupancy, seed).wait(2 + seed / 100)
    worker.slowed = {seed: 0.5}
    return worker.hours_until(lambda: worker.health_reason.startswith(f"CPU {2 * seed}: "), 24)


def faults():
    rows = []
    for name, fault in (("The clock falls by 15 %", slow_clock), ("One core runs at half speed", slow_core)):
        for occupancy in (0, *OCCUPANCIES):
            hours = each(fault, [(occupancy, seed) for seed in range(100)])
            worst = f"{max(hours):.1f} h" if max(hours) < math.inf else "over 24 h"
            rows.append(
                [name, f"{occupancy:.0%}", sum(each <= 2 for each in hours), f"{median(hours):.1f} h", worst]
            )
    table(["Fault", "Occupancy", "Within 2 h, of 100", "Median", "Worst"], rows)


def steady(occupancy, percent):
    worker = Worker(occupancy, percent).wait(48)
    worker.clock = percent / 100
    return flips(worker, MONTH_H)


def line():
    speeds = range(85, 98)
    rows = [
        [f"{share:.0%}", *each(steady, [(share, percent) for percent in speeds])] for share in OCCUPANCIES
    ]
    table(["Flips in a month, at this speed", *(f"{percent} %" for percent in speeds)], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["faults", "line", "months"]:
        {"months": months, "faults": faults, "line": line}[name]()
