"""Keeps MinDecile current in the queued benchmark jobs of this access point.

A threshold is never taken away. With the collector gone or empty, jobs keep the one they have.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from corebench.condor import attributes
from corebench.condor.snippets import BENCHMARK_JOB, REASON, THRESHOLD
from corebench.condor.values import identifiers, scalar
from corebench.pool.machines import host_of, valid_score
from corebench.pool.report import percentile

WAITING = f"{BENCHMARK_JOB} && (JobStatus == 1 || JobStatus == 5)"
SCORED = f"DynamicSlot =!= true && {attributes.has_valid_score()}"
BOOKKEEPING = ("ClusterId", "ProcId", THRESHOLD, REASON)
FIRST_NAMES = frozenset(["requirements", "machine", attributes.SCORE.lower(), attributes.STATUS.lower()])

FOUND = "the slowest tenth of the machines that can run this job"
NO_SCORES = f"no machine in the pool has a valid {attributes.SCORE}"
NO_MATCH = f"no machine with a valid {attributes.SCORE} meets this job's other requirements"
NO_COLLECTOR = "the collector does not answer"


@dataclass(frozen=True)
class Pass:
    names: frozenset[str]  # all that matching needs, so that the next pass asks only once
    edits: dict[tuple[float | None, str], int]  # jobs changed, by new threshold and reason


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
    for (threshold, reason), ids in changes.items():
        if threshold is not None:
            schedd.edit(ids, THRESHOLD, repr(threshold))
        schedd.edit(ids, REASON, htcondor.classad.quote(reason))
    return Pass(names, {change: len(ids) for change, ids in changes.items()})


def decide(
    jobs: Sequence[Any], slots: Sequence[Any] | None, names: frozenset[str]
) -> dict[tuple[float | None, str], list[str]]:
    """The ids of the jobs to edit, by new threshold and reason. Changes the ads that it is given."""
    hosts: defaultdict[str, list[tuple[float, Any]]] = defaultdict(list)
    for slot in slots or ():
        if score := valid_score(slot):
            hosts[host_of(slot)].append((score, _emptied(slot, names)))
    for candidates in hosts.values():
        candidates.sort(key=lambda candidate: candidate[0])
    why_not = NO_COLLECTOR if slots is None else NO_MATCH if hosts else NO_SCORES
    verdicts: dict[tuple[str, ...], tuple[float | None, str]] = {}
    changes = defaultdict(list)
    for job in jobs:
        threshold, reason = scalar(job, THRESHOLD), scalar(job, REASON)
        job[THRESHOLD], job[REASON] = attributes.INT32_MAX, ""
        alike = tuple(str(job.lookup(name)) if name in job else "" for name in names)
        if alike not in verdicts:
            matches = (
                next((score for score, slot in each if job.symmetricMatch(slot)), None)
                for each in hosts.values()
            )
            found = percentile(sorted(filter(None, matches)), 10)
            verdicts[alike] = found, FOUND if found else why_not
        if verdicts[alike] not in ((threshold, reason), (None, reason)):
            changes[verdicts[alike]].append(f"{job['ClusterId']}.{job['ProcId']}")
    return changes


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
    wanted = names - {attributes.STATUS.lower(), "machine"}  # these differ everywhere, and refer to nothing
    texts = {str(ad.lookup(name)) for ad in ads for name in ad if name.lower() in wanted}
    return {name for text in texts for name in identifiers(text)}
