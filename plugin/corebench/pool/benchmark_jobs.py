"""What MinDecile each queued benchmark job should have. It needs no schedd and no collector.

A threshold is never taken away. With the collector gone or empty, jobs keep the one they have.
While the pool has several methods, a threshold holds for one of them and shuts out the others.
"""

from __future__ import annotations

import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from corebench.condor import attributes
from corebench.condor.ads import as_number, scalar
from corebench.condor.attributes import literal
from corebench.condor.snippets import REASON, THRESHOLD, UNRESTRICTED
from corebench.pool.machines import (
    Machine,
    is_comparable,
    machines_of,
    ranked_scores,
    read_slot,
    slowest_tenth,
)
from corebench.pool.matching import Matcher, reached, uses_of

KEPT_WITHIN = 0.01  # a threshold that is off by less is not worth an edit
MAX_NAMES = 300  # that one owner's jobs refer to, all together

FOUND = "the slowest tenth of the machines that can run this job"
NO_SCORES = f"no machine in the pool has a valid {attributes.SCORE}"
NO_MATCH = f"no machine with a valid {attributes.SCORE} meets this job's other requirements"
NO_COLLECTOR = "the collector does not answer"
UNREADABLE = "this job's requirements cannot be evaluated"
TOO_MANY_NAMES = f"this owner's benchmark jobs refer to more than {MAX_NAMES} different attributes"


class Threshold(NamedTuple):
    score: float | None  # None leaves the job's as it is
    reason: str
    only_method: str | None = None
    slowest: float = 0.0  # of the machines that could run the job

    @property
    def expression(self) -> str:
        """With no machine to match, as in condor_q -af, it gives the score either way."""
        if self.only_method is None:
            return repr(self.score)
        method = literal(self.only_method)
        return f"ifThenElse((TARGET.{attributes.METHOD_ID} ?: {method}) == {method}, {self.score!r}, 0)"


class Job(NamedTuple):
    id: str
    owner: str
    ad: Any
    threshold: float  # NaN if it has none
    reason: object
    problem: str  # why no machine need be asked; usually empty

    def needs(self, new: Threshold) -> bool:
        """The reason names the method, so a new method is an edit too."""
        if new.reason != self.reason or new.score is None:
            return new.reason != self.reason
        return not (
            abs(new.score / (self.threshold or -1) - 1) < KEPT_WITHIN and self.threshold >= new.slowest
        )


def read_jobs(ads: Sequence[Any], offered: Collection[str]) -> tuple[list[Job], set[str]]:
    """With the names that they refer to. `offered` are those that slots refer to."""
    jobs, names = [], defaultdict[str, frozenset[str]](frozenset)
    for ad in ads:
        owner, before, reason = str(scalar(ad, "Owner")), as_number(scalar(ad, THRESHOLD)), scalar(ad, REASON)
        problem = ""
        try:
            own = names[owner] | uses_of(reached(ad, ["requirements", *offered]).values()).names
            if THRESHOLD.lower() not in uses_of(reached(ad, ["requirements"]).values()).names:
                problem = UNRESTRICTED
            elif len(own) > MAX_NAMES:
                problem = TOO_MANY_NAMES
            else:
                names[owner] = own
        except Exception:  # its class differs between releases
            problem = UNREADABLE
        jobs.append(
            Job(f"{scalar(ad, 'ClusterId')}.{scalar(ad, 'ProcId')}", owner, ad, before, reason, problem)
        )
    return jobs, set().union(*names.values())


class Offers:
    """The pool's scored slots. Changes the ads that it is given, which are None if the collector is away."""

    def __init__(self, ads: Sequence[Any] | None, names: Collection[str]) -> None:
        scored = [(slot, ad) for ad in ads or () if (slot := read_slot(_emptied(ad, names))).score]
        self._slots = [slot for slot, _ in scored]
        self._methods = {slot.method for slot in self._slots}
        self._why_not = NO_COLLECTOR if ads is None else NO_MATCH if self._slots else NO_SCORES
        # The status differs everywhere, and refers only to the time.
        self.matcher = Matcher([ad for _, ad in scored], names, [attributes.STATUS.lower()])

    def __len__(self) -> int:
        return len(self._slots)

    def decide(self, jobs: Sequence[Job], has_time: Callable[[], bool]) -> list[tuple[Job, Threshold]]:
        """Owners take turns, and those with the most work are left with undecided jobs. Changes the ads."""
        by_owner: dict[str, list[Job]] = defaultdict(list)
        found = [(job, Threshold(None, job.problem)) for job in jobs if job.problem]
        for job in jobs:
            if not job.problem:
                job.ad[THRESHOLD], job.ad[REASON] = attributes.INT32_MAX, ""
                by_owner[job.owner].append(job)
        turns = deque(self._work(own, found) for own in by_owner.values())
        while turns and has_time():
            if next(work := turns.popleft(), False):
                turns.append(work)
        return found

    def _work(self, jobs: Sequence[Job], found: list[tuple[Job, Threshold]]) -> Iterator[bool]:
        """Yields after each small piece."""
        job_of = {id(job.ad): job for job in jobs}
        families = self.matcher.families([job.ad for job in jobs])
        known: dict[str, Threshold] = {}
        for family in random.sample(families, len(families)):  # so that none is always the last
            members, by_slot = [job_of[id(ad)] for ad, _ in family], []
            try:
                for row in self.matcher.matches(family):
                    by_slot.append(row)
                    yield True
            except Exception:  # its class differs between releases
                found += ((job, Threshold(None, UNREADABLE)) for job in members)
                continue
            every = "".join(by_slot)
            for place in random.sample(range(len(members)), len(members)):
                if (fitting := every[place :: len(members)]) not in known:
                    known[fitting] = self._threshold(list(compress(self._slots, map("1".__eq__, fitting))))
                    yield True
                found.append((members[place], known[fitting]))

    def _threshold(self, slots: Sequence[Machine]) -> Threshold:
        """What `pool` reports as MinDecile, for the machines that could run the job."""
        tenth, method = slowest_tenth(machines := machines_of(slots))
        if tenth is None:
            return Threshold(None, self._why_not)
        slowest = ranked_scores(machines, method)[0]
        if method is None or all(is_comparable(own, method) for own in self._methods):
            return Threshold(tenth, FOUND, None, slowest)
        return Threshold(tenth, f"{FOUND}, among those scored by method {method}", method, slowest)


def _emptied(slot: Any, names: Collection[str]) -> Any:
    """A partitionable slot with its jobs gone: a busy big machine is still a big machine."""
    if scalar(slot, "PartitionableSlot") is True:
        for name in resources(names):
            if (total := scalar(slot, f"TotalSlot{name}")) is not None:
                slot[name] = total
    return slot


def resources(names: Collection[str]) -> list[str]:
    return [name for name in names if f"request{name}" in names or name in ("cpus", "memory", "disk")]
