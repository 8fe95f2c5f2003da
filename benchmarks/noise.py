"""Records this machine's noise for the simulations: python -m benchmarks.noise probes|scores COUNT SECONDS.

Every so many seconds it probes two CPUs, or scores them, as the daemon does on a busy node. It prints each
pair of speeds over the median. A run that was rejected has its reason instead.
"""

import json
import statistics
import sys
import time

from corebench.machine.node import read_node
from corebench.machine.sysfs import HOST
from corebench.measure import runner
from corebench.measure.results import Mode, Rejection, Run


def speeds(outcome):
    if isinstance(outcome, Rejection):
        return outcome.reason.value
    return [*outcome.probes.values()] or [sample.speed.score for sample in outcome.samples.values()]


def main(mode, count, seconds):
    node, found, start = read_node(HOST), [], time.monotonic()
    for turn in range(count):
        time.sleep(max(0, start + turn * seconds - time.monotonic()))
        found.append(speeds(runner.measure(Run(mode, tuple(core[0] for core in node.cores[:2])), node)))
    middle = statistics.median(each for pair in found if isinstance(pair, list) for each in pair)
    scaled = [
        [round(each / middle, 3) for each in pair] if isinstance(pair, list) else pair for pair in found
    ]
    print(json.dumps({"seconds": seconds, "speeds": scaled}))


if __name__ == "__main__":
    main(
        {"probes": Mode.SHARED_PROBE, "scores": Mode.SHARED}[sys.argv[1]],
        int(sys.argv[2]),
        float(sys.argv[3]),
    )
