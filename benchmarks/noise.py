"""Records this machine's noise for the health simulation: python -m benchmarks.noise COUNT SECONDS.

It probes two CPUs every so many seconds, as the daemon does on a busy node, and prints each pair of speeds
over the median. A run that was rejected has its reason instead.
"""

import json
import statistics
import sys
import time

from corebench.machine.node import read_node
from corebench.machine.sysfs import HOST
from corebench.measure import runner
from corebench.measure.results import Mode, Rejection, Run


def main(count, seconds):
    node, found = read_node(HOST), []
    for _ in range(count):
        outcome = runner.measure(Run(Mode.SHARED_PROBE, tuple(core[0] for core in node.cores[:2])), node)
        found.append(outcome.reason.value if isinstance(outcome, Rejection) else [*outcome.probes.values()])
        time.sleep(seconds)
    middle = statistics.median(each for pair in found if isinstance(pair, list) for each in pair)
    scaled = [
        [round(each / middle, 3) for each in pair] if isinstance(pair, list) else pair for pair in found
    ]
    print(json.dumps({"seconds": seconds, "speeds": scaled}))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
