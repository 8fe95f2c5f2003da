"""Records this machine's noise for the health simulation: python -m benchmarks.noise ROUNDS SECONDS.

Each round has two cores' speeds, as health judges them. A run that was rejected has its reason instead.
"""

import json
import statistics
import sys
import time

from corebench.machine.node import read_node
from corebench.machine.sysfs import HOST
from corebench.measure import runner
from corebench.measure.results import Mode, Rejection, Run


def speed(node, cpu):
    outcome = runner.measure(Run(Mode.LONE, (cpu,)), node)
    return outcome.reason.value if isinstance(outcome, Rejection) else outcome.samples[cpu].fastest


def main(count, seconds):
    node, rounds = read_node(HOST), []
    for _ in range(count):
        rounds.append([speed(node, cpu) for cpu, *_ in node.cores[:2]])
        time.sleep(seconds)
    middle = statistics.median(each for runs in rounds for each in runs if isinstance(each, float))
    scaled = [
        [round(each / middle, 4) if isinstance(each, float) else each for each in runs] for runs in rounds
    ]
    print(json.dumps(scaled))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
