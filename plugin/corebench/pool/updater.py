"""The SCHEDD_CRON job that keeps MinDecile current. It serves every user, so none can hold it up.

Every few seconds it serves new jobs, and now and then it looks over the others again. It takes a bounded
batch of jobs at a time, in which every owner has a place, and spends a bounded time on it.
"""

from __future__ import annotations

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from corebench import Failure
from corebench.condor import attributes, bindings
from corebench.condor.ads import scalar
from corebench.condor.config import lacks_transform
from corebench.condor.snippets import BENCHMARK_JOB, NO_TRANSFORM, NOT_SET, REASON, THRESHOLD, UNRESTRICTED
from corebench.daemon.service import Alarms
from corebench.log import Event, Journal
from corebench.pool.benchmark_jobs import Job, Offers, Threshold, read_jobs, resources
from corebench.pool.machines import FOR_RANKING
from corebench.text import count

_WAITING, _UNSERVED = "(JobStatus == 1 || JobStatus == 5)", f'{REASON} =?= "{NOT_SET}"'
# Without a reason a job has missed our transform, and may be running already.
_MISSED = f"({_WAITING} || JobStatus == 2) && {REASON} =?= undefined"
NEW = f"{BENCHMARK_JOB} && ({_WAITING} && {_UNSERVED} || {_MISSED})"
OLD = f"{BENCHMARK_JOB} && {_WAITING} && !({_UNSERVED}) && {REASON} =!= undefined"
SCORED = f"DynamicSlot =!= true && {attributes.has_valid_score()}"
JOB_NAMES = ("ClusterId", "ProcId", "Owner", "Requirements", THRESHOLD, REASON)
SLOT_NAMES = ("Requirements", "PartitionableSlot", *FOR_RANKING)

BATCH, MAX_QUERIES = 2500, 8
BATCH_S, SLOT_S = 2.5, 1e-4  # for matching one batch: this much, and more for each slot of the pool
MAX_REFUSALS = 40  # of one owner's edits in one batch. Finding a job that has left takes a dozen
DEADLINE_S = 300.0
HURRIED_REST_S, REST_S, MAX_REST_S = 1.0, 5.0, 300.0
REST_FACTOR = 50  # looking over a large queue or pool earns a longer rest, so it takes 2 % of the time


@dataclass
class Pass:
    """What one pass did, and what the next one starts from."""

    names: frozenset[str] = frozenset()  # all that matching needed, so that the next pass asks only once
    slices: dict[str, int] = field(default_factory=dict)  # for owners whose jobs take several looks
    turn: int = 0
    edits: Counter[tuple[float | None, str]] = field(default_factory=Counter)
    problems: set[str] = field(default_factory=set)
    has_backlog: bool = False


class _Queue:
    """Lives in a child of the updater's, for one pass."""

    def __init__(self, htcondor: Any, last: Pass) -> None:
        self._htcondor, self._schedd, self._names = htcondor, htcondor.Schedd(), last.names
        self._offers: Offers | None = None
        self.done = Pass(frozenset(), dict(last.slices), last.turn)

    def serve_new(self) -> None:
        """An owner who fills a batch waits for the next pass, after the others."""
        served: list[str] = []
        for _ in range(MAX_QUERIES):
            constraint = " && ".join([NEW, *(f"Owner =!= {self._quoted(owner)}" for owner in served)])
            owners = self._serve(constraint, self._query(constraint))
            if sum(owners.values()) < BATCH:
                break
            self.done.has_backlog = True
            served += _largest(owners)

    def look_over(self) -> None:
        """Of an owner with more jobs than fit, each look takes another slice."""
        turn = self.done.turn = self.done.turn + 1
        slices = {
            owner: n if turn % n else n // 2 for owner, n in self.done.slices.items()
        }  # they may be fewer by now
        for _ in range(MAX_QUERIES):
            self.done.slices = slices = {owner: n for owner, n in slices.items() if n > 1}
            parts = (
                f"(Owner =!= {self._quoted(owner)} || (7919 * ClusterId + ProcId) % {n} == {turn % n})"
                for owner, n in slices.items()
            )
            ads = self._query(constraint := " && ".join([OLD, *parts]))
            if len(ads) < BATCH:
                break
            largest = _largest(Counter(str(scalar(ad, "Owner")) for ad in ads))
            slices |= {owner: 2 * slices.get(owner, 4) for owner in largest}
        self._serve(constraint, ads)

    def _quoted(self, text: str) -> str:
        return str(self._htcondor.classad.quote(text))

    def _query(self, constraint: str) -> list[Any]:
        return list(self._schedd.query(constraint, [*JOB_NAMES, *self._names], limit=BATCH))

    def _serve(self, constraint: str, ads: list[Any]) -> Counter[str]:
        """Returns how many jobs each owner had."""
        if not ads:
            return Counter()
        offers = self._offers
        for tries_left in (
            3,
            2,
            1,
            0,
        ):  # jobs and slots refer to each other's attributes, which may refer back
            jobs, needed = read_jobs(ads, () if offers is None else offers.matcher.uses.names)
            if offers is not None and (needed <= self._names or not tries_left):
                break
            asked, self._names = self._names, self._names | needed
            offers = self._offers = Offers(self._slots(self._names), self._names)
            self._names |= offers.matcher.uses.names
            if self._names != asked:
                del ads[:], jobs[:]
                ads = self._query(constraint)
        assert offers is not None
        self.done.names |= needed | offers.matcher.uses.names
        until = time.monotonic() + BATCH_S + SLOT_S * len(offers)
        decided = offers.decide(jobs, lambda: time.monotonic() < until)
        edited = sum(self.done.edits.values())
        self._edit([(job, new) for job, new in decided if job.needs(new)])
        self.done.has_backlog |= sum(self.done.edits.values()) > edited and (
            len(decided) < len(jobs) or bool(self.done.slices)
        )
        return Counter(job.owner for job in jobs)

    def _slots(self, names: frozenset[str]) -> list[Any] | None:
        htcondor = self._htcondor
        projection = [*SLOT_NAMES, *names, *(f"TotalSlot{name}" for name in resources(names))]
        with contextlib.suppress(Exception):  # its class differs between releases
            return list(
                bindings.read(
                    htcondor, lambda: htcondor.Collector().query(htcondor.AdType.Startd, SCORED, projection)
                )
            )
        return None

    def _edit(self, changes: Sequence[tuple[Job, Threshold]]) -> None:
        by_owner: dict[str, list[tuple[Job, Threshold]]] = defaultdict(list)
        for job, new in changes:
            by_owner[job.owner].append((job, new))
        for own in sorted(by_owner.values(), key=len):
            refusals: list[str] = []
            values: dict[tuple[str, str], list[str]] = defaultdict(list)
            for job, new in own:
                if new.score is not None:
                    values[THRESHOLD, new.expression].append(job.id)
            lost = {
                job for (name, text), ids in values.items() for job in self._set(ids, name, text, refusals)
            }
            values.clear()
            for job, new in own:  # last, as a job with its reason is no longer new
                if new.reason != job.reason and job.id not in lost:
                    values[REASON, self._quoted(new.reason)].append(job.id)
            lost |= {
                job for (name, text), ids in values.items() for job in self._set(ids, name, text, refusals)
            }
            self.done.edits.update((new.score, new.reason) for job, new in own if job.id not in lost)
            if lost and self._schedd.query(_is_job(min(lost)), ["ClusterId"], limit=1):
                self.done.problems.add(f"cannot edit benchmark jobs: {refusals[-1]}")

    def _set(self, ids: list[str], name: str, text: str, refusals: list[str]) -> Iterator[str]:
        """Yields the jobs that were not edited. The schedd refuses a whole list if one job has left."""
        if len(refusals) < MAX_REFUSALS:
            try:
                self._schedd.edit(ids, name, text)
                return
            except Exception as error:  # its class differs between releases
                refusals.append(" ".join(str(error).split()))
            if half := len(ids) // 2:
                yield from self._set(ids[:half], name, text, refusals)
                ids = list(self._set(ids[half:], name, text, refusals))
        yield from ids


def _is_job(job: str) -> str:
    return "ClusterId == {} && ProcId == {}".format(*job.split("."))


def _largest(owners: Counter[str]) -> list[str]:
    return [owner for owner, jobs in owners.items() if jobs * len(owners) >= BATCH]


def update(htcondor: Any, last: Pass, looking_over: bool) -> Pass:
    queue = _Queue(htcondor, last)
    (queue.look_over if looking_over else queue.serve_new)()
    if lacks_transform(lambda name: str(htcondor.param.get(name, ""))):
        queue.done.problems.add(NO_TRANSFORM)
    return replace(queue.done, names=queue.done.names or last.names)


def run_updater(alarms: Alarms, journal: Journal) -> None:
    last, due = Pass(), {False: 0.0, True: 0.0}  # by whether the pass looks over old jobs
    while True:
        looking_over = due[True] < due[False]
        alarms.sleep(due[looking_over] - time.monotonic())
        start, hurried = time.monotonic(), False
        try:
            task = partial(update, last=last, looking_over=looking_over)
            last = bindings.call("update benchmark jobs", task, DEADLINE_S)
            hurried = last.has_backlog
            _log(journal, last)
        except Failure as failure:
            journal.log_once(Event.CONDOR_TROUBLE, str(failure))
        now = time.monotonic()
        rest_s = min(max(REST_FACTOR * (now - start), REST_S), MAX_REST_S) if looking_over else REST_S
        due[looking_over] = now + (HURRIED_REST_S if hurried else rest_s)


def _log(journal: Journal, done: Pass) -> None:
    by_reason: dict[str, Counter[float | None]] = defaultdict(Counter)
    for (score, reason), jobs in done.edits.items():
        by_reason[reason][score] = jobs
    for reason, scores in by_reason.items():
        jobs_text, found = count(sum(scores.values()), "job"), sorted(filter(None, scores))
        if reason == UNRESTRICTED:
            journal.log(Event.CONDOR_TROUBLE, f"{jobs_text} with +BenchmarkJob: {reason}", reason=reason)
            continue
        span = " to ".join(map(str, dict.fromkeys([*found[:1], *found[-1:]])))
        message = f"{THRESHOLD} {f'set to {span}' if span else 'not found'} for {jobs_text}: {reason}"
        journal.log(Event.THRESHOLD, message, score=found[0] if len(found) == 1 else None, reason=reason)
    for problem in done.problems:
        journal.log_once(Event.CONDOR_TROUBLE, problem)
