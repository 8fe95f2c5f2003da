"""The product's own measuring step, on a simulated machine with a simulated clock."""

import json
import random
from collections import Counter
from pathlib import Path

from corebench.daemon.planner import Agenda, View
from corebench.daemon.step import step
from corebench.machine.activity import Activity
from corebench.measure.results import Measurement, Mode, Reason, Rejection
from corebench.state import failures, health
from corebench.state.history import History
from corebench.state.scores import scores_of
from corebench.state.status import status_of
from tests import fakes

RUN_S, LOOK_S = 0.3, 0.25


class Simulation:
    """It is the machine and the clock.

    `busy(now)` gives the busy CPUs, and `score(cpu, run, occupancy)` what a worker finds, or a Reason.
    """

    def __init__(self, node, busy, score=lambda *_: 100.0, interval_s=900, interrupted=0.0, seed=1):
        self.node, self.busy, self.score = node, busy, score
        self.interrupted, self.chance = interrupted, random.Random(seed).random
        self.now, self.history, self.agenda = 0.0, History(), Agenda(interval_s=interval_s)
        self.runs, self.cpu_s, self.looks = [], Counter(), 0

    def monotonic(self):
        return self.now

    def time(self):
        return self.now

    def look(self, node, offered):
        self.now, self.looks = self.now + LOOK_S, self.looks + 1
        self._busy = self.busy(self.now)
        shares = {**dict.fromkeys(node.topology.cpus, 0.0), **dict.fromkeys(self._busy, 1.0)}
        return View(node, Activity(shares), offered, bool(self._busy))

    def run(self, run, node):
        self.runs.append((run, self._busy))
        self.now, cpu_s = self.now + RUN_S, RUN_S * len(run.cpus)
        self.cpu_s[run.mode] += cpu_s
        if run.mode is not Mode.SHARED and self.chance() < self.interrupted:
            return Rejection(Reason.CONTENDED, "a job came"), cpu_s
        occupancy = len(self._busy) / max(1, len(node.topology.cpus) - 1)
        found = {cpu: self.score(cpu, run, occupancy) for cpu in run.cpus}
        for cpu, reason in found.items():
            if isinstance(reason, Reason):
                return Rejection(reason, "as ordered", cpu), cpu_s
        return Measurement({cpu: fakes.sample(score) for cpu, score in found.items()}, fakes.SOFTWARE), cpu_s

    def why_slow(self, *_):
        return ""

    @property
    def scores(self):
        return scores_of(self.history, self.node, len(self.node.usable))

    @property
    def health_reason(self):
        return health.reason(self.history.health, self.node.topology)

    @property
    def failure(self):
        return failures.cause(self.history.failures, self.node)

    @property
    def status(self):
        return status_of(self.scores, bool(self.failure))

    def step(self):
        self.now = max(self.now, self.agenda.due)
        done = step(self.history, self.agenda, self.node, len(self.node.usable), self, self)
        self.history, self.agenda = done.history, done.agenda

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


class NoisyNode(Simulation):
    """A node whose jobs come and go and whose clocks fall as it fills.

    The noise is a recording of real runs, replayed in order: a slow spell of seconds lasts for rounds.
    A run that was rejected then is rejected again.
    """

    RECORDED = json.loads((Path(__file__).parent / "noise.json").read_text())

    def __init__(self, seed):
        super().__init__(fakes.node(fakes.cores(8)), lambda _: self._jobs, self._score, seed=seed)
        self.random, self.slowed, self._jobs = random.Random(seed), {}, []
        self._drop, self._shape = self.random.uniform(0, 0.3), self.random.choice([0.5, 1, 2])
        self._phase = self.random.randrange(len(self.RECORDED))

    def _score(self, cpu, run, occupancy):
        noise = self.RECORDED[self._phase % len(self.RECORDED)][cpu % 2]
        if isinstance(noise, str):
            return Reason(noise)
        clock = 1 - self._drop * (1 if run.mode is Mode.NODE else occupancy) ** self._shape
        return 100 * noise * clock * self.slowed.get(cpu, 1)

    def round(self):
        """Returns the CPUs that it measured alone."""
        more = self.random.choice([-1, 0, 0, 0, 1] if self.random.random() > 0.02 else range(-7, 8))
        self._jobs = self.random.sample(range(8), min(max(len(self._jobs) + more, 0), 7))
        self._phase, number = self._phase + 1, self.history.last_round + 1
        self.runs.clear()
        self.rounds(1)
        return {
            each.cpu for each in self.history.results if (each.stamp.round, each.mode) == (number, Mode.LONE)
        }

    def rounds_until(self, unhealthy, cpus, most=40):
        """How many rounds that measured one of these CPUs it takes."""
        count = 0
        while bool(self.health_reason) != unhealthy and count < most:
            count += bool(self.round() & set(cpus))
        return count
