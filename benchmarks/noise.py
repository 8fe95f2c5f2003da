"""Records this machine's noise for the health simulation: python -m benchmarks.noise ROUNDS SECONDS."""

import json
import statistics
import sys
import time

from corebench.machine.files import HOST
from corebench.machine.node import read_node
from corebench.measure import crew
from corebench.measure.runs import Measurement, Mode, Run

node, rounds = read_node(HOST), []
while len(rounds) < int(sys.argv[1]):
    outcomes = {cpu: crew.measure(Run(Mode.LONE, (cpu,)), node) for cpu, *_ in node.cores[:2]}
    if all(isinstance(outcome, Measurement) for outcome in outcomes.values()):
        rounds.append([outcome.samples[cpu].speed.compute for cpu, outcome in outcomes.items()])
        time.sleep(float(sys.argv[2]))
middle = statistics.median(speed for speeds in rounds for speed in speeds)
print(json.dumps([[round(speed / middle, 4) for speed in speeds] for speeds in rounds]))
