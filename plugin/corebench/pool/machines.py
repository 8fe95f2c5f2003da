"""The pool's machines, from the collector or files: each host once, whatever its slots and startds."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from corebench import BadInput
from corebench.condor import attributes, bindings
from corebench.condor.ads import as_number, as_scalar, evaluate, expression, load_functions, positive, scalar
from corebench.condor.attributes import INT32_MAX
from corebench.machine.cpuinfo import generation
from corebench.state.comparison import MIN_ALIKE, to_peers
from corebench.text import MAX_TIME, plain

DEADLINE_S = 300.0
MAX_METHOD_BYTES = 20
MAX_SCORE, MAX_LEAD = 1000, 3  # ten times the reference core; over the median of the same model
FOR_RANKING = (
    *(
        "Machine",
        "Name",
        "MyAddress",
        "DynamicSlot",
        "TotalCpus",
        "DetectedCpus",
        "CpuFamily",
        "CpuModelNumber",
    ),
    *(attributes.SCORE, attributes.STATUS, attributes.METHOD_ID, attributes.MODEL, attributes.THREADS),
)
NAMES = (
    *FOR_RANKING,
    *("KFlops", "Mips", "LastHeardFrom", attributes.HEALTHY, attributes.HEALTH_REASON),
    *(attributes.CORES, attributes.PACKAGES, attributes.USABLE_CPUS, attributes.RIGHT_CPUS),
    *(attributes.PEAK_SCORE, attributes.LOAD_MEASURED, attributes.MEMORY, attributes.LAST_RUN),
    *(attributes.CHANGE, attributes.CHANGE_TIME, attributes.CHANGE_REASON),
)
FIRST_SLOTS = "DynamicSlot =!= true && (SlotID > 1) =!= true"  # every slot repeats what we read
NUMBERS = frozenset([int, float])
ADDRESS = re.compile(r"<(\[[^]]*\]|[^:>?]*)")


class Machine(NamedTuple):
    """One startd, or a host with all of its startds."""

    name: str
    startd: str  # its slots' names, without the slot
    address: str
    dynamic: bool  # such a slot's ad may be older than its parent's
    score: float | None  # None unless it is valid, current and possible
    method: str | None
    slowest_kind: float | None  # under load
    peak_score: float | None
    cpus: float
    status: str | None
    model: str | None
    generation: str | None  # what HTCondor itself tells of the model
    threads: float | None
    cores: float | None
    packages: float | None
    usable_cpus: float | None
    right_cpus: float | None
    detected_cpus: float | None
    load_measured: bool
    memory_mbps: float | None
    last_run: float | None
    heard: float | None
    health_reason: str | None
    kflops: float | None
    mips: float | None
    change: float | None
    change_time: float | None
    change_reason: str | None
    impossible_score: float | None = None
    several: tuple[Any, ...] = ()  # the startds, if there is more than one

    @property
    def startds(self) -> tuple[Machine, ...]:
        return self.several or (self,)

    @property
    def offered(self) -> float:
        """Also by startds without a score."""
        return sum(each.cpus for each in self.several) if self.several else self.cpus

    @property
    def speed(self) -> float:
        """The score, as if it offered no more CPUs than it has."""
        return (self.score or 0) * (
            max(1, self.cpus / self.threads) if self.threads and not self.several else 1
        )

    @property
    def is_share(self) -> bool:
        """Of a host, as with a glidein, whose slots are named slot1@glidein_7@host."""
        return bool(self.several) or "@" in self.startd


def from_collector(pool: str | None, constraint: str | None, with_kinds: bool = False) -> list[Machine]:
    wanted = FIRST_SLOTS if constraint is None else str(expression(constraint, "--constraint"))

    def query(htcondor: Any) -> list[tuple[Any, ...]]:
        ads = htcondor.Collector(pool).query(htcondor.AdType.Startd, wanted, [*NAMES, attributes.KINDS])
        # Plain tuples cross the pipe several times sooner.
        return [tuple(read_slot(ads.pop(), with_kinds)) for _ in range(len(ads))]

    rows = bindings.call(f"query the collector{f' at {pool}' if pool else ''}", query, DEADLINE_S)
    return machines_of(map(Machine._make, rows))


def from_files(paths: Sequence[Path], constraint: str | None) -> list[Machine]:
    if constraint is not None:
        constraint = str(expression(constraint, "--constraint"))
        load_functions()
    return machines_of(_saved_slots(paths, constraint))


def _saved_slots(paths: Sequence[Path], constraint: str | None) -> Iterator[Machine]:
    """Passes over other daemons' ads, unless there is nothing else."""
    from corebench.condor import adfile, adtable

    other, found, names = None, False, frozenset([*NAMES, attributes.KINDS])
    settled: set[tuple[str, ...]] = set()  # startds whose other slots can add nothing
    for table in adfile.from_files(paths):
        chosen = table.satisfy(constraint) if constraint else [True] * table.size
        columns = map(table.texts, ("MyType", "Machine", "Name", "MyAddress"))
        for row, (kind, host, name, address) in enumerate(zip(*columns)):
            if kind.lower() not in ("", "machine", "slot"):
                other = f"{table.source(row)} holds {kind:.40} ads"
                continue
            if not (host or name):
                whole = "is it whole, and condor_status's?"
                raise BadInput(f"{table.source(row)}: an ad has no Machine or Name; {whole}")
            found, key = True, (host, name.partition("@")[2], address)
            if chosen[row] and key not in settled:
                try:
                    slot = read_slot(_as_of_its_time(adtable.as_ad(table.row(row, names))))
                except BadInput as error:
                    raise BadInput(f"{table.source(row)}: an ad {error}") from None
                if address and _is_final(slot):
                    settled.add(key)
                yield slot
    if other and not found:
        raise BadInput(f"{other}, not machines'; write it with condor_status -long")


def _as_of_its_time(ad: Any) -> Any:
    """Stale or not when the file was written, not when it is read."""
    if attributes.STATUS in ad and positive(ad.get("LastHeardFrom")):
        status = str(ad.lookup(attributes.STATUS)).replace("time()", "LastHeardFrom")
        ad[attributes.STATUS] = expression(status, attributes.STATUS)
    return ad


def read_slot(ad: Any, with_kinds: bool = True) -> Machine:
    values: dict[str, Any] = {name: scalar(ad, name) for name in NAMES}

    def text(name: str, otherwise: Any = None) -> Any:
        return value if type(value := values[name]) is str else otherwise

    def figure(name: str) -> float | None:
        return value if type(value := values[name]) in NUMBERS else None

    def amount(name: str, otherwise: Any = None) -> Any:
        return value if type(value := values[name]) in NUMBERS and 0 < value <= MAX_TIME else otherwise

    name, status = text("Name", ""), values.get(attributes.STATUS)
    score = amount(attributes.SCORE) if evaluate(_validity(), ad) is True else None
    # The kinds are slow to read, but release 0.1.0 names the model nowhere else.
    kinds = ad.get(attributes.KINDS) if with_kinds or not text(attributes.MODEL) else None
    kinds = [kind for kind in kinds if isinstance(kind, type(ad))] if isinstance(kinds, list) else []
    loaded = (positive(as_scalar(kind.get("Score"))) for kind in kinds) if len(kinds) > 1 else ()
    model = text(attributes.MODEL) or (scalar(kinds[0], "Model") if kinds else None)
    if status is None and attributes.SCORE in ad:
        status = "invalid" if score is None else "ok"
    address, change = ADDRESS.match(text("MyAddress", "")), as_number(values.get(attributes.CHANGE))
    unhealthy = values.get(attributes.HEALTHY) is False
    return Machine(
        name=(text("Machine") or name.rpartition("@")[2]).lower(),
        startd=name.partition("@")[2],
        address=address[1] if address else "",
        dynamic=values.get("DynamicSlot") is True,
        score=score,
        method=method_named(text(attributes.METHOD_ID)),
        slowest_kind=min([score, *filter(None, loaded)]) if score else None,
        peak_score=min(amount(attributes.PEAK_SCORE, score), MAX_SCORE) if score else None,
        cpus=min(amount("TotalCpus", 0), INT32_MAX),
        status=None if status is None else str(status).lower(),
        model=model if isinstance(model, str) else None,
        generation=generation(amount("CpuFamily"), figure("CpuModelNumber")),
        threads=amount(attributes.THREADS),
        cores=amount(attributes.CORES),
        packages=amount(attributes.PACKAGES),
        usable_cpus=amount(attributes.USABLE_CPUS),
        right_cpus=amount(attributes.RIGHT_CPUS),
        detected_cpus=amount("DetectedCpus"),
        load_measured=values.get(attributes.LOAD_MEASURED) is True,
        memory_mbps=amount(attributes.MEMORY),
        last_run=amount(attributes.LAST_RUN),
        heard=amount("LastHeardFrom"),
        health_reason=(text(attributes.HEALTH_REASON) or "no reason given") if unhealthy else None,
        kflops=figure("KFlops"),
        mips=figure("Mips"),
        change=change if -1 <= change <= INT32_MAX else None,
        change_time=amount(attributes.CHANGE_TIME),
        change_reason=text(attributes.CHANGE_REASON),
    )


@cache
def _validity() -> Any:
    return expression(attributes.has_valid_score(), "the test for a valid score")


@cache
def method_named(value: str | None) -> str | None:
    return plain((value or "").lower(), MAX_METHOD_BYTES) or None


def leading_method(methods: Iterable[str | None]) -> str | None:
    """The most common, and of equals the newest. Scores are ranked within it while a pool has several."""
    counts = Counter(filter(None, methods))
    return max(counts, key=lambda method: (counts[method], len(method), method), default=None)


def is_comparable(own: str | None, method: str | None) -> bool:
    """The daemon always names its method, so an ad without one was cut down or written by hand."""
    return own in (None, method)


def ranked_scores(machines: Sequence[Machine], method: str | None) -> list[float]:
    return sorted(each.score for each in machines if each.score and is_comparable(each.method, method))


def other_methods(machines: Sequence[Machine], method: str | None) -> dict[str, int]:
    """How many machines `ranked_scores` leaves out, by their method."""
    others = (each.method for each in machines if each.score and not is_comparable(each.method, method))
    return dict(Counter(sorted(map(str, others))))


def percentile(ordered: Sequence[float], percent: int) -> float:
    """By nearest rank, so it is always some machine's score. The pool has no other median."""
    return ordered[max(0, -(-percent * len(ordered) // 100) - 1)]


def slowest_tenth(machines: Sequence[Machine]) -> tuple[float | None, str | None]:
    """MinDecile, and the method that it holds for."""
    method = leading_method(machine.method for machine in machines if machine.score)
    scores = ranked_scores(machines, method)
    return percentile(scores, 10) if scores else None, method


def machines_of(slots: Iterable[Machine]) -> list[Machine]:
    """Startds are on one host if they have its name and address, and nothing says that their CPUs differ."""
    startds: dict[tuple[object, ...], Machine] = {}
    for slot in slots:
        key = slot.name, slot.address, slot.startd, slot.detected_cpus or 0
        known = startds.get(key)
        if known is None or (not _is_final(known) and (_is_final(slot) or (slot.score and not known.score))):
            startds[key] = slot
    named: dict[tuple[str, str], list[list[Machine]]] = defaultdict(list)
    for startd in _without_impossible(list(startds.values())):
        hosts = named[startd.name, startd.address]
        if host := next((host for host in hosts if _may_share(host[0], startd)), None):
            host.append(startd)
        else:
            hosts.append([startd])
    return [_joined(host) for key in sorted(named) for host in named[key]]


def _is_final(slot: Machine) -> bool:
    return slot.score is not None and not slot.dynamic


def _without_impossible(startds: list[Machine]) -> Iterator[Machine]:
    peers: dict[tuple[str | None, str | None], list[float]] = defaultdict(list)
    for each in startds:
        if each.score and each.model:
            peers[each.model, each.method].append(each.speed)
    for scores in peers.values():
        scores.sort()
    for each in startds:
        scores = peers.get((each.model, each.method), [])
        if each.score and (
            each.score > MAX_SCORE or (len(scores) >= MIN_ALIKE and to_peers(each.speed, scores) >= MAX_LEAD)
        ):
            each = each._replace(score=None, slowest_kind=None, peak_score=None, impossible_score=each.score)
        yield each


def _may_share(one: Machine, other: Machine) -> bool:
    """A glidein's DetectedCpus may be only its share, so that is no evidence."""
    facts = ((each.model, each.generation, each.threads, each.cores) for each in (one, other))
    return all(None in pair or pair[0] == pair[1] for pair in zip(*facts))


def _joined(startds: list[Machine]) -> Machine:
    """A host has the CPUs of all its startds that have a score, and the score of the slowest."""
    if len(startds) == 1:
        return startds[0]
    scored = [machine for machine in startds if machine.score] or startds
    method = leading_method(machine.method for machine in scored)
    alike = (machine for machine in scored if is_comparable(machine.method, method))
    slowest = min(alike, key=lambda machine: machine.score or 0)
    return slowest._replace(cpus=sum(machine.cpus for machine in scored), several=tuple(startds))
