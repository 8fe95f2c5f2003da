"""The trend on simulated workers. Runs inside tests/sandbox: python3 -m benchmarks.trend [PART...]."""

import json
import math
import random
import sys
import tempfile
import time
from copy import copy
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.simulate import MONTH_H, OCCUPANCIES, each
from benchmarks.tools import table, timed
from corebench.machine.node import identity, read_node
from corebench.machine.sysfs import CPU_DIR, HOST
from corebench.measure.score import FIRST_METHOD
from corebench.state import directory
from corebench.state.history import History
from tests import fakes
from tests.simulation import FullNode, Worker, busy_spells, white_noise
from tests.system.pool import COMMAND, install, sh

RECORDING = Path(__file__).with_name("score-noise.json")
FIVE_YEARS_S = 5 * 366 * 86400
CORES = 16  # the detector sees one result at a time, so a larger node would only take longer
STEPS = (3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)


def recorded(seed, stretch=1):
    """The recording, played from a new random place each time that half of it has passed."""
    recording = json.loads(RECORDING.read_text())
    speeds, chance = recording["speeds"], random.Random(seed)

    def noise(now):
        turn, offset = divmod(int(now / stretch / recording["seconds"]), len(speeds) // 2)
        pair = speeds[(random.Random(f"{seed} {turn}").randrange(len(speeds)) + offset) % len(speeds)]
        return chance.choice(pair) if isinstance(pair, list) else 1.0

    return noise


NOISES = {
    "2 % in each result": white_noise,
    "Recorded on a shared host": recorded,
    "The same, ten times slower": lambda seed: recorded(seed, 10),
    "A fifth lost, in spells of about an hour": busy_spells,
}


def is_right(changes):
    return bool(changes) and changes[0].size < 0 and changes[0].reason == "microcode 0x2b, was 0x2a"


def step_on_worker(occupancy, seed):
    """The hours until a new microcode's loss of 5 % is listed with its cause, and the size that is given."""
    worker = Worker(occupancy, seed, CORES, white_noise(seed)).wait(48 + seed)
    worker.microcode, worker.clock = "0x2b", 0.95
    hours = worker.hours_until(lambda: worker.history.trend.changes, 24)
    found = worker.history.trend.changes
    return (hours, found[0].size) if is_right(found) else (math.inf, None)


def month_on_worker(occupancy, seed):
    """With an update every week that changes nothing."""
    worker = Worker(occupancy, seed, CORES, white_noise(seed))
    for week in range(4):
        worker.release = f"6.{week}"
        worker.wait(MONTH_H / 4)
    return len(worker.history.trend.changes)


def steady():
    rows = []
    for occupancy in OCCUPANCIES:
        found = each(step_on_worker, [(occupancy, seed) for seed in range(100)])
        sizes = sorted(size for _, size in found if size)
        false = sum(each(month_on_worker, [(occupancy, seed) for seed in range(34)]))
        hours, span = median(hours for hours, _ in found), f"{sizes[0]:.1%} to {sizes[-1]:.1%}"
        rows.append([f"{occupancy:.0%}", len(sizes), f"{hours:.0f} h", span, false])
    table(["Occupancy", "5 % found in a day, of 100", "Median", "Sizes", "False in 34 node-months"], rows)


def steps_in_noise(noise, seed):
    """For each size of step, whether it is found in a day; and the false changes in a month without one."""
    node, found = FullNode(NOISES[noise](seed)), []
    for week in range(4):
        node.update(kernel=f"6.{week}").wait(MONTH_H // 4)
    day = {node.now + 3600 * hour: node.noise(node.now + 3600 * hour) for hour in range(1, 25)}
    for percent in STEPS:
        stepped = copy(node).update(1 - percent / 100, microcode="0x2b")
        stepped.noise = day.get
        found.append(is_right(stepped.wait(24).trend.changes[len(node.trend.changes) :]))
    return found, len(node.trend.changes)


def shared():
    rows = []
    for noise in NOISES:
        found, false = zip(*each(steps_in_noise, [(noise, seed) for seed in range(100)]))
        sure = (f"{percent} %" for percent, hits in zip(STEPS, zip(*found)) if sum(hits) >= 95)
        rows.append([noise, next(sure, f"over {STEPS[-1]} %"), sum(false)])
    table(["Noise", "Smallest step found in a day, in 95 of 100", "False in 100 node-months"], rows)


def years():
    """Five years of a new kernel each month, and then idle days on 512 threads, which store the most.

    As many results of release 0.1.0 stand beside them.
    """
    install()
    worker = Worker(1, 1, 4, white_noise(1))
    worker.now = time.time() - FIVE_YEARS_S
    for month in range(60):
        worker.release = f"6.1.0-{month}-amd64"
        if month % 12 == 7:
            worker.microcode, worker.clock = (
                hex(0xA001100 + month),
                worker.clock * (1.04 if month == 31 else 0.94),
            )
        worker.wait(365 * 24 / 12)
    large = Worker(0, 1, 256, white_noise(1))
    large.now, large.clock, large.history = worker.now, worker.clock, History(trend=worker.history.trend)
    large.release, large.microcode = worker.release, worker.microcode
    history, path = large.wait(48).history, Path(tempfile.mkdtemp())
    sh("mount", "--bind", fakes.sysfs(path / "tree", fakes.cores(256, 2)) / CPU_DIR, HOST / CPU_DIR)
    shelved = History(
        tuple(
            replace(each, stamp=replace(each.stamp, time=each.stamp.time - FIVE_YEARS_S))
            for each in history.results
        )
    )
    directory.save(path, identity(read_node(HOST)), replace(history, earlier={FIRST_METHOD: shelved}))
    size = sum(file.stat().st_size for file in path.glob("state.*"))
    print(f"The state and its copy take {size / 1e6:.2f} MB, with {len(history.trend.points)} points")
    print(sh(COMMAND, "trend", "--state-dir", path))
    for options in ([], ["--json"], ["--csv"]):
        times = [timed([COMMAND, "trend", "--state-dir", path, *options]).wall_s for _ in range(9)]
        print(f"trend {' '.join(options):<7}{median(times):.2f} s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["steady", "shared", "years"]:
        {"steady": steady, "shared": shared, "years": years}[name]()
