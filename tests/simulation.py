"""The product's own measuring step, on a simulated machine with a simulated clock."""

import json
import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from corebench.daemon.planner import Agenda, View
from corebench.daemon.schedule import age_s
from corebench.daemon.step import step
from corebench.machine.activity import Activity
from corebench.machine.setup import Setup
from corebench.measure.results import Measurement, Mode, Origin, Reason, Rejection, Stamp
from corebench.measure.runner import combine
from corebench.measure.score import METHOD
from corebench.state import failures, health
from corebench.state.history import History
from corebench.state.scores import scores_of
from corebench.state.status import status_of
from corebench.state.trend import Trend, after_round
from tests import fakes

RUN_S, LOOK_S = 0.3, 0.25


class Simulation:
    """It is the machine and the clock.

    `busy(now)` gives the busy CPUs, and `score(cpu, run, occupancy)` what a worker finds, or a Reason.
    The probe finds a hundredth of that.
    """

    def __init__(
        self, node, busy, score=lambda *_: 100.0, interval_s=900, max_age_s=3600, interrupted=0.0, seed=1
    ):
        self.node, self.busy, self.score, self.offered = node, busy, score, len(node.usable)
        self.interrupted, self.chance = interrupted, random.Random(seed).random
        self.now, self.history = 0.0, History()
        self.agenda = Agenda(interval_s=interval_s, max_age_s=max_age_s)
        self.runs, self.cpu_s, self.looks = [], Counter(), 0
        self.release, self.microcode, self.boot_id = "6.1", "0x2a", "first"
        self.memory_mbps, self._busy = 5000, None

    def monotonic(self):
        return self.now

    def time(self):
        return self.now

    def look(self, node, offered, again):
        self.now, self.looks = self.now + LOOK_S, self.looks + 1
        if (busy := self.busy(self.now)) is not self._busy:
            self._busy, self._shares = (
                busy,
                {**dict.fromkeys(node.topology.cpus, 0.0), **dict.fromkeys(busy, 1.0)},
            )
        return View(node, Activity(self._shares), offered, bool(busy))

    def run(self, run, node):
        self.runs.append((run, self._busy))
        cpu_s = {Mode.PROBE: RUN_S, Mode.SHARED_PROBE: 0.001 * (3 + len(run.cpus))}.get(
            run.mode, RUN_S * len(run.cpus)
        )
        self.now += RUN_S
        self.cpu_s[run.mode] += cpu_s
        if run.mode.yields and self.chance() < self.interrupted:
            return Rejection(Reason.CONTENDED, "a job came"), cpu_s
        occupancy = min(1, len(self._busy) / max(1, len(node.topology.cpus) - 1))
        found = {cpu: self.score(cpu, run, occupancy) for cpu in run.cpus}
        dropped = [
            Rejection(each, "as ordered", cpu) for cpu, each in found.items() if isinstance(each, Reason)
        ]
        scores = {cpu: each for cpu, each in found.items() if not isinstance(each, Reason)}
        if run.mode.is_probe:  # one worker, which passes over a CPU that is wanted
            dropped = [each for each in dropped if not each.reason.is_routine]
            return (dropped or [Measurement({}, probes={cpu: each / 100 for cpu, each in scores.items()})])[
                0
            ], cpu_s
        mbps = self.memory_mbps if run.mode is Mode.NODE else None
        good = [
            Measurement({cpu: fakes.sample(each)}, fakes.SOFTWARE, (), mbps) for cpu, each in scores.items()
        ]
        return combine(good, dropped, len(run.cpus)), cpu_s

    def setup(self, _):
        return Setup(kernel=self.release, microcode=self.microcode)

    def boot(self, _):
        return self.boot_id

    def why_slow(self, *_):
        return ""

    @property
    def scores(self):
        return scores_of(self.history, self.node, self.offered)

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
        done = step(self.history, self.agenda, self.node, self.offered, self, self)
        self.history, self.agenda = done.history, done.agenda

    def wait(self, hours):
        return self.until(self.now + 3600 * hours)

    def hours_until(self, condition, most):
        """Infinite if it takes longer than `most`."""
        start = self.now = max(
            self.now, min(self.agenda.due, self.now + self.chance() * self.agenda.interval_s)
        )
        while not condition():
            if self.agenda.due > start + 3600 * most:
                return math.inf
            self.step()
        return (self.now - start) / 3600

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


class FullNode:
    """One result an hour, straight into the trend: much quicker than a Worker."""

    NODE = fakes.node(fakes.cores(2, 2))

    def __init__(self, noise):
        self.noise, self.now, self.speed, self.occupancy = noise, 0, 60.0, 1.0
        self.trend, self.setup = Trend(), Setup(METHOD, "6.1", "0x2a")

    def wait(self, hours, mode=Mode.CORE):
        for _ in range(hours):
            self.now += 3600
            score, stamp = self.speed * self.noise(self.now), Stamp(0, self.now, Origin.AMONG_JOBS)
            result = replace(fakes.result(0, [0], score, mode, self.occupancy), stamp=stamp)
            self.trend = after_round(self.trend, [result], score, self.setup, self.NODE.topology)
        return self

    def update(self, factor=1.0, **parts):
        self.speed, self.setup = self.speed * factor, self.setup._replace(**parts)
        return self


def white_noise(seed, size=0.02):
    chance = random.Random(f"noise {seed}")
    return lambda _: chance.gauss(1, size)


def busy_spells(seed, loss=0.2, mean_s=3600):
    """A shared host, whose other guests take this much of the speed for half the time."""
    chance, white, state = random.Random(f"spells {seed}"), white_noise(seed), {"until": 0, "busy": False}

    def noise(now):
        while now >= state["until"]:
            state.update(until=state["until"] + chance.expovariate(1 / mean_s), busy=not state["busy"])
        return white(now) * (1 - loss * state["busy"])

    return noise


class Worker(Simulation):
    """A production worker: SMT, jobs that take empty cores first, and clocks that fall as it fills.

    One run in ten is rejected, and one worker in 25 of a whole-node run. Every kind of rejection occurs.
    The clock's noise is a recording from a shared host, replayed in time.
    """

    NOISE = json.loads((Path(__file__).parent / "noise.json").read_text())
    WEIGHTS = tuple(0.01 if each is Reason.WRONG_ANSWER else 0.1 if each.is_failure else 1 for each in Reason)

    def __init__(self, occupancy, seed, cores=128, noise=None):
        """`noise(now)` replaces the recording."""
        node = fakes.node(fakes.cores(cores, 2))
        super().__init__(node, floating_jobs(node, occupancy, True, seed), self._score, seed=seed)
        self.random, self.noise = random.Random(seed), noise
        self.clock, self.slowed, self.neighbour = 1.0, {}, 1.0  # the last lowers the score and not the probe
        self._drop, self._shape = self.random.uniform(0, 0.3), self.random.choice([0.5, 1, 2])
        self._phase, self.oldest_s = self.random.randrange(len(self.NOISE["speeds"])), 0.0

    def run(self, run, node):
        self.runs.clear()
        if run.mode is not Mode.NODE and self.chance() < 0.1:
            self.now += RUN_S
            self.cpu_s[run.mode] += 0.004 if run.mode is Mode.SHARED_PROBE else RUN_S
            return Rejection(self._reason(), "by chance", run.cpus[self.looks % len(run.cpus)]), RUN_S
        return super().run(run, node)

    def step(self):
        self.oldest_s = max(self.oldest_s, age_s(self.history, max(self.now, self.agenda.due)))
        super().step()

    def _reason(self):
        return self.random.choices(list(Reason), self.WEIGHTS)[0]

    def _score(self, cpu, run, occupancy):
        if run.mode is Mode.NODE and self.chance() < 0.04:
            return self._reason()
        recorded = self.NOISE["speeds"]
        noise = recorded[(self._phase + int(self.now / self.NOISE["seconds"])) % len(recorded)]
        noise = [self.noise(self.now)] * 2 if self.noise else noise
        if isinstance(noise, str):
            return Reason(noise)
        full = 1 if run.mode is Mode.NODE else occupancy
        speed = (
            100
            * noise[cpu // 2 % 2]
            * (1 - self._drop * full**self._shape)
            * self.clock
            * self.slowed.get(cpu // 2, 1)
        )
        if run.mode.is_probe:
            return speed
        return (
            speed
            * self.neighbour
            * (0.6 if run.mode in (Mode.CORE, Mode.NODE) or cpu ^ 1 in self._busy else 1)
        )
