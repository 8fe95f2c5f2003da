"""The real planner and history on a simulated node, with a simulated clock."""

import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from corebench.daemon import planner
from corebench.history import health, rolling
from corebench.history.evidence import Health
from corebench.history.results import History, Origin, Stamp, results_of
from corebench.machine.activity import Activity
from corebench.measure.runs import Measurement, Mode, Reason, Rejection
from tests import fakes

RUN_S, LOOK_S = 0.3, 0.25


class Simulation:
    """`busy(now)` gives the busy CPUs, and `score(cpu, run, occupancy)` what a worker would find."""

    def __init__(self, node, busy, score=lambda *_: 100.0, interval_s=900, interrupted=0.0, seed=1):
        self.node, self.busy, self.score = node, busy, score
        self.interval_s, self.interrupted, self.random = interval_s, interrupted, random.Random(seed)
        self.now, self.history, self.agenda = 0.0, History(), planner.Agenda(0.0)
        self.runs, self.cpu_s, self.looks = [], Counter(), 0

    @property
    def ailment(self):
        return health.reason(self.history.health, self.node.topology)

    def until(self, seconds):
        while self.agenda.due < seconds:
            self.step()
        return self

    def rounds(self, count):
        for _ in range(count):
            self.step()
            while self.agenda.round:
                self.step()
        return self

    def step(self):
        self.now = max(self.now, self.agenda.due) + LOOK_S
        self.looks += 1
        busy, cpus = self.busy(self.now), self.node.topology.cpus
        shares = {**dict.fromkeys(cpus, 0.0), **dict.fromkeys(busy, 1.0)}
        view = planner.View(self.node, Activity(shares), len(cpus), bool(busy))
        agenda = planner.open_round(self.agenda, self.history, self.now)
        run = planner.choose(agenda, self.history, view)
        if run is None:
            chance = self.random.random()
            self.agenda = planner.after_look(agenda, self.history, view, self.now, self.interval_s, chance)
            if not self.agenda.round:
                results = [
                    result for result in self.history.results if result.stamp.round == agenda.round.number
                ]
                found = health.review(self.history.health, results, agenda.round.wrong, self.node.topology)
                self.history = replace(self.history, health=found)
            return
        self.runs.append((run, busy))
        self.now += RUN_S
        self.cpu_s[run.mode] += RUN_S * len(run.cpus)
        rejection = None
        if run.mode is not Mode.SHARED and self.random.random() < self.interrupted:
            rejection = Rejection(Reason.CONTENDED, "a job came")
        else:
            samples = {cpu: fakes.sample(self.score(cpu, run, len(busy) / len(cpus))) for cpu in run.cpus}
            stamp = Stamp(agenda.round.number, int(self.now), Origin.ROUND)
            results = results_of(run, Measurement(samples, fakes.SOFTWARE), stamp, self.node.topology, shares)
            self.history = rolling.add(self.history, results, self.node.topology)
        self.agenda = planner.after_run(agenda, run, rejection, RUN_S * len(run.cpus), self.now)


def floating_jobs(node, occupancy, spread, seed=1, dwell_s=600):
    """Jobs that fill this share of the CPUs and move every so often.

    With `spread`, they take empty cores before siblings, as Linux prefers; otherwise any CPU.
    """
    cores, cpus = node.topology.cores, node.topology.cpus
    free_count, latest = round(len(cpus) * (1 - occupancy)), {}

    def busy(now):
        period = int(now // dwell_s)
        if period not in latest:
            choices = [core[-1] for core in cores] if spread and free_count <= len(cores) else cpus
            latest.clear()
            latest[period] = frozenset(cpus) - set(
                random.Random(f"{seed} {period}").sample(choices, free_count)
            )
        return latest[period]

    return busy


class NoisyNode:
    """The health check on a node whose jobs come and go and whose clocks fall as it fills.

    The noise is a recording of real runs, replayed in order: a slow spell of seconds lasts for rounds.
    A run that was rejected then is rejected again.
    """

    RECORDED = json.loads((Path(__file__).parent / "noise.json").read_text())

    def __init__(self, seed):
        self.random, self.topology = random.Random(seed), fakes.node(fakes.cores(8)).topology
        self.health, self.slowed = Health(), {}
        self._drop, self._shape = self.random.uniform(0, 0.3), self.random.choice([0.5, 1, 2])
        self._phase, self._jobs = self.random.randrange(len(self.RECORDED)), 0

    @property
    def ailment(self):
        return health.reason(self.health, self.topology)

    def round(self):
        """Returns the CPUs that it measured."""
        step = self.random.choice([-1, 0, 0, 0, 1] if self.random.random() > 0.02 else range(-7, 8))
        self._jobs, self._phase = min(max(self._jobs + step, 0), 7), self._phase + 1
        idle, occupancy = self.random.sample(self.topology.cpus, 8 - self._jobs), self._jobs / 7
        noise, clock = (
            self.RECORDED[self._phase % len(self.RECORDED)],
            1 - self._drop * occupancy**self._shape,
        )
        accepted = [cpu for cpu in idle[:5] if not isinstance(noise[cpu % 2], str)]
        scores = {cpu: 100 * noise[cpu % 2] * clock * self.slowed.get(cpu, 1) for cpu in accepted}
        results = [fakes.result(1, [cpu], score, occupancy=occupancy) for cpu, score in scores.items()]
        self.health = health.review(self.health, results, set(), self.topology)
        return scores.keys()

    def rounds_until(self, unhealthy, cpus, most=40):
        """How many rounds that measured one of these CPUs it takes."""
        count = 0
        while bool(self.ailment) != unhealthy and count < most:
            count += bool(self.round() & set(cpus))
        return count
