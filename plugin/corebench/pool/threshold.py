"""Keeps MinDecile current in the queued benchmark jobs of this access point.

A threshold is never taken away. With the collector gone or empty, jobs keep the one they have.
While the pool has several methods, a threshold holds for one of them and shuts out the others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from corebench.condor import attributes
from corebench.condor.adtext import literal
from corebench.condor.snippets import BENCHMARK_JOB, REASON, THRESHOLD
from corebench.condor.values import identifiers, scalar
from corebench.pool.machines import host_of, is_comparable, leading_method, method_of, valid_score
from corebench.pool.report import percentile

WAITING = f"{BENCHMARK_JOB} && (JobStatus == 1 || JobStatus == 5)"
SCORED = f"DynamicSlot =!= true && {attributes.has_valid_score()}"
BOOKKEEPING = ("ClusterId", "ProcId", THRESHOLD, REASON)
FIRST_NAMES = frozenset(
    name.lower()
    for name in ("Requirements", "Machine", attributes.SCORE, attributes.STATUS, attributes.METHOD_ID)
)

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
    hosts: defaultdict[tuple[str, str | None], list[tuple[float, Any]]] = defaultdict(list)
    for slot in slots or ():
        if score := valid_score(slot):
            hosts[host_of(slot), method_of(slot)].append((score, _emptied(slot, names)))
    for candidates in hosts.values():
        candidates.sort(key=lambda candidate: candidate[0])
    why_not = NO_COLLECTOR if slots is None else NO_MATCH if hosts else NO_SCORES
    verdicts: dict[tuple[str, ...], Threshold] = {}
    changes = defaultdict(list)
    for job in jobs:
        before, reason = scalar(job, THRESHOLD), scalar(job, REASON)
        job[THRESHOLD], job[REASON] = attributes.INT32_MAX, ""
        alike = tuple(str(job.lookup(name)) if name in job else "" for name in names)
        if alike not in verdicts:
            verdicts[alike] = _slowest_tenth(job, hosts) or Threshold(None, why_not)
        verdict = verdicts[alike]
        if verdict.score not in (before, None) or verdict.reason != reason:  # the reason names the method
            changes[verdict].append(f"{job['ClusterId']}.{job['ProcId']}")
    return changes


def _slowest_tenth(
    job: Any, hosts: Mapping[tuple[str, str | None], Sequence[tuple[float, Any]]]
) -> Threshold | None:
    matches = [
        (own, score)
        for (_, own), slots in hosts.items()
        if (score := next((score for score, slot in slots if job.symmetricMatch(slot)), None))
    ]
    method = leading_method(own for own, _ in matches)
    tenth = percentile(sorted(score for own, score in matches if is_comparable(own, method)), 10)
    if tenth is None:
        return None
    if method is None or all(is_comparable(own, method) for _, own in hosts):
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
    wanted = names - {attributes.STATUS.lower(), "machine"}  # these differ everywhere, and refer to nothing
    texts = {str(ad.lookup(name)) for ad in ads for name in ad if name.lower() in wanted}
    return {name for text in texts for name in identifiers(text)}
