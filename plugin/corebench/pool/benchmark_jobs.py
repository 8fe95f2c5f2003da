"""Keeps MinDecile current in the queued benchmark jobs of this access point.

A threshold is never taken away. With the collector gone or empty, jobs keep the one they have.
While the pool has several methods, a threshold holds for one of them and shuts out the others.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from corebench import Failure
from corebench.condor import attributes, bindings
from corebench.condor.ads import references, scalar
from corebench.condor.attributes import literal
from corebench.condor.snippets import BENCHMARK_JOB, REASON, THRESHOLD
from corebench.daemon.service import Alarms
from corebench.log import Event, Journal
from corebench.pool.machines import Slot, is_comparable, machines_of, slowest_tenth

WAITING = f"{BENCHMARK_JOB} && (JobStatus == 1 || JobStatus == 5)"
SCORED = f"DynamicSlot =!= true && {attributes.has_valid_score()}"
BOOKKEEPING = ("ClusterId", "ProcId", THRESHOLD, REASON)
FIRST_NAMES = frozenset(
    name.lower()
    for name in ("Requirements", "Machine", "Name", attributes.SCORE, attributes.STATUS, attributes.METHOD_ID)
)
DEADLINE_S = 300.0
MIN_REST_S, MAX_REST_S = 5.0, 300.0
REST_FACTOR = 50  # a pass over a large queue or pool earns a longer rest, so it takes 2 % of the time

FOUND = "the slowest tenth of the machines that can run this job"
NO_SCORES = f"no machine in the pool has a valid {attributes.SCORE}"
NO_MATCH = f"no machine with a valid {attributes.SCORE} meets this job's other requirements"
NO_COLLECTOR = "the collector does not answer"


class Threshold(NamedTuple):
    score: float | None  # None leaves the job's as it is
    reason: str
    only_method: str | None = None

    @property
    def expression(self) -> str:
        """With no machine to match, as in condor_q -af, it gives the score either way."""
        if self.only_method is None:
            return repr(self.score)
        method = literal(self.only_method)
        return f"ifThenElse((TARGET.{attributes.METHOD_ID} ?: {method}) == {method}, {self.score!r}, 0)"


@dataclass(frozen=True)
class Pass:
    names: frozenset[str]  # all that matching needs, so that the next pass asks only once
    edits: dict[Threshold, int]  # the number of jobs that were given each


def update(htcondor: Any, names: frozenset[str]) -> Pass:
    """Runs in a child of the updater's."""
    schedd = htcondor.Schedd()
    known: frozenset[str] = frozenset()
    slots: list[Any] | None = []
    jobs = []
    while known != names:  # expressions refer to attributes, which may be expressions themselves
        known, jobs = names, schedd.query(WAITING, [*names, *BOOKKEEPING])
        if not jobs:
            return Pass(FIRST_NAMES, {})
        names |= _references(jobs, names)
        if names == known:
            try:
                totals = [f"TotalSlot{name}" for name in _resources(names)]
                slots = htcondor.Collector().query(
                    htcondor.AdType.Startd, SCORED, [*names, *totals, "PartitionableSlot"]
                )
            except Exception:  # its class differs between releases
                slots = None
            names |= _references(slots or (), names)
    changes = decide(jobs, slots, names)
    for threshold, ids in changes.items():
        if threshold.score is not None:
            schedd.edit(ids, THRESHOLD, threshold.expression)
        schedd.edit(ids, REASON, htcondor.classad.quote(threshold.reason))
    return Pass(names, {change: len(ids) for change, ids in changes.items()})


def decide(
    jobs: Sequence[Any], slots: Sequence[Any] | None, names: frozenset[str]
) -> dict[Threshold, list[str]]:
    """The ids of the jobs to edit, by their new threshold. Changes the ads that it is given."""
    scored = [slot for ad in slots or () if (slot := Slot(_emptied(ad, names))).machine.score]
    methods = {slot.machine.method for slot in scored}
    why_not = NO_COLLECTOR if slots is None else NO_MATCH if scored else NO_SCORES
    verdicts: dict[tuple[str, ...], Threshold] = {}
    changes = defaultdict(list)
    for job in jobs:
        before, reason = scalar(job, THRESHOLD), scalar(job, REASON)
        job[THRESHOLD], job[REASON] = attributes.INT32_MAX, ""
        alike = tuple(str(job.lookup(name)) if name in job else "" for name in names)
        if alike not in verdicts:
            verdicts[alike] = _threshold(job, scored, methods) or Threshold(None, why_not)
        verdict = verdicts[alike]
        if verdict.score not in (before, None) or verdict.reason != reason:  # the reason names the method
            changes[verdict].append(f"{job['ClusterId']}.{job['ProcId']}")
    return changes


def _threshold(job: Any, slots: Sequence[Slot], methods: set[str | None]) -> Threshold | None:
    """What `pool` reports as MinDecile, for the machines that could run the job."""
    tenth, method = slowest_tenth(machines_of(slots, job.symmetricMatch))
    if tenth is None:
        return None
    if method is None or all(is_comparable(own, method) for own in methods):
        return Threshold(tenth, FOUND)
    return Threshold(tenth, f"{FOUND}, among those scored by method {method}", method)


def _emptied(slot: Any, names: frozenset[str]) -> Any:
    """A partitionable slot with its jobs gone: a busy big machine is still a big machine."""
    if scalar(slot, "PartitionableSlot") is True:
        for name in _resources(names):
            if (total := scalar(slot, f"TotalSlot{name}")) is not None:
                slot[name] = total
    return slot


def _resources(names: frozenset[str]) -> list[str]:
    return [name for name in names if f"request{name}" in names or name in ("cpus", "memory", "disk")]


def _references(ads: Iterable[Any], names: frozenset[str]) -> set[str]:
    wanted = names - {
        attributes.STATUS.lower(),
        "machine",
        "name",
    }  # these differ everywhere, and refer to nothing
    distinct = {str(found := ad.lookup(name)): found for ad in ads for name in ad if name.lower() in wanted}
    return {name for each in distinct.values() for _, name in references(each)}


def run_updater(alarms: Alarms, journal: Journal) -> None:
    names = FIRST_NAMES
    while True:
        start = time.monotonic()
        try:
            done = bindings.call("update benchmark jobs", partial(update, names=names), DEADLINE_S)
            names = done.names
            for (value, reason, _), jobs in done.edits.items():
                what = "not found" if value is None else f"set to {value}"
                message = f"{THRESHOLD} {what} for {jobs} job(s): {reason}"
                journal.log(Event.THRESHOLD, message, score=value, reason=reason)
        except Failure as failure:
            journal.log_once(Event.CONDOR_TROUBLE, str(failure))
        alarms.sleep(min(max(REST_FACTOR * (time.monotonic() - start), MIN_REST_S), MAX_REST_S))
