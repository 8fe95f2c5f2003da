"""The pool's machines, from the collector or a file: each host once, whatever its slots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from corebench import BadInput
from corebench.condor import attributes, bindings
from corebench.condor.ads import as_number, as_scalar, expression, load_functions, positive, scalar
from corebench.text import MAX_TIME, plain

DEADLINE_S = 300.0
MAX_METHOD_BYTES = 20
IDENTITY = ("Machine", "Name")
NAMES = (
    *IDENTITY,
    *("MyType", "DynamicSlot", "TotalCpus", "DetectedCpus", "KFlops"),
    *(attributes.SCORE, attributes.STATUS, attributes.HEALTHY, attributes.HEALTH_REASON),
    *(attributes.THREADS, attributes.CORES, attributes.KINDS, attributes.LOAD_MEASURED, attributes.METHOD_ID),
    *(
        attributes.PEAK_SCORE,
        attributes.MODEL,
        attributes.CHANGE,
        attributes.CHANGE_TIME,
        attributes.CHANGE_REASON,
    ),
)
FIRST_SLOTS = "DynamicSlot =!= true && (SlotID > 1) =!= true"  # every slot repeats what we read


class Machine(NamedTuple):
    name: str
    score: float | None  # None unless it is valid and current
    method: str | None
    slowest_kind: float | None  # under load
    peak_score: float | None
    cpus: float
    status: str | None
    model: str | None
    threads: float | None
    cores: float | None
    detected_cpus: float | None
    load_measured: bool
    health_reason: str | None
    kflops: float | None
    change: float | None
    change_time: float | None
    change_reason: str | None


class Slot:
    """A slot's ad. Most say the same as their neighbours, so what one says is read only on demand."""

    def __init__(self, ad: Any) -> None:
        self.ad, self.host, self.startd = ad, host_of(ad), str(scalar(ad, "Name")).partition("@")[2]
        self._machine: Machine | None = None

    @property
    def machine(self) -> Machine:
        self._machine = self._machine or _machine(self.host, self.ad)
        return self._machine


def from_collector(pool: str | None, constraint: str | None) -> list[Machine]:
    wanted = FIRST_SLOTS if constraint is None else str(expression(constraint, "--constraint"))

    def query(htcondor: Any) -> list[Machine]:
        ads = htcondor.Collector(pool).query(htcondor.AdType.Startd, wanted, list(NAMES))
        return machines_of(Slot(ads.pop()) for _ in range(len(ads)))

    return bindings.call(f"query the collector{f' at {pool}' if pool else ''}", query, DEADLINE_S)


def from_files(paths: Sequence[Path], constraint: str | None) -> list[Machine]:
    if constraint is not None:
        constraint = str(expression(constraint, "--constraint"))
        load_functions()
    return machines_of(map(Slot, map(_as_of_its_time, _saved_slots(paths, constraint))))


def _saved_slots(paths: Sequence[Path], constraint: str | None) -> Iterator[Any]:
    """Passes over other daemons' ads, unless there is nothing else."""
    from corebench.condor import adfile, adtable

    other, found, names = None, False, frozenset([*NAMES, "LastHeardFrom"])
    for table in adfile.from_files(paths):
        chosen = table.satisfy(constraint) if constraint else [True] * table.size
        for row, kind in enumerate(table.texts("MyType")):
            if kind.lower() not in ("", "machine", "slot"):
                other = f"{table.source(row)} holds {kind:.40} ads"
                continue
            try:
                ad, found = adtable.as_ad(table.row(row, names)), True
            except BadInput as error:
                raise BadInput(f"{table.source(row)}: an ad {error}") from None
            if not host_of(ad):
                raise BadInput(
                    f"{table.source(row)}: an ad has no Machine or Name; is it whole, and condor_status's?"
                )
            if chosen[row]:
                yield ad
    if other and not found:
        raise BadInput(f"{other}, not machines'; write it with condor_status -long")


def _as_of_its_time(ad: Any) -> Any:
    """Stale or not when the file was written, not when it is read."""
    if attributes.STATUS in ad and positive(scalar(ad, "LastHeardFrom")):
        status = str(ad.lookup(attributes.STATUS)).replace("time()", "LastHeardFrom")
        ad[attributes.STATUS] = expression(status, attributes.STATUS)
    return ad


def host_of(ad: Any) -> str:
    machine = scalar(ad, "Machine")
    if not (machine and isinstance(machine, str)):
        machine = str(scalar(ad, "Name") or "").rpartition("@")[2]
    return machine.lower()


@cache
def _validity() -> Any:
    return expression(attributes.has_valid_score(), "the test for a valid score")


def method_named(value: object) -> str | None:
    return plain(value.lower(), MAX_METHOD_BYTES) or None if isinstance(value, str) else None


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


def machines_of(slots: Iterable[Slot], wanted: Callable[[Any], bool] = lambda _: True) -> list[Machine]:
    """The machines that have a wanted slot, each with its one score."""
    hosts: dict[str, dict[str, tuple[bool, Machine]]] = {}
    for slot in slots:
        known = hosts.get(slot.host, {}).get(slot.startd)
        if (known is None or not known[0]) and wanted(slot.ad):
            machine = slot.machine
            # A dynamic slot's ad may be older than its parent's, and a slot may lack our attributes.
            final = machine.score is not None and scalar(slot.ad, "DynamicSlot") is not True
            if known is None or final or (machine.score and not known[1].score):
                hosts.setdefault(slot.host, {})[slot.startd] = final, machine
    return [_joined([machine for _, machine in startds.values()]) for _, startds in sorted(hosts.items())]


def _joined(startds: list[Machine]) -> Machine:
    """A host with several startds, as with glideins, has the CPUs of all and the score of the slowest."""
    scored = [machine for machine in startds if machine.score]
    if len(scored) < 2:
        return (scored or startds)[0]
    method = leading_method(machine.method for machine in scored)
    alike = (machine for machine in scored if is_comparable(machine.method, method))
    slowest = min(alike, key=lambda machine: machine.score or 0)
    return slowest._replace(cpus=sum(machine.cpus for machine in scored))


def _machine(host: str, ad: Any) -> Machine:
    score = positive(scalar(ad, attributes.SCORE)) if _validity().eval(ad) is True else None
    status, kflops = scalar(ad, attributes.STATUS), scalar(ad, "KFlops")
    kinds = ad.get(attributes.KINDS)
    kinds = [kind for kind in kinds if isinstance(kind, type(ad))] if isinstance(kinds, list) else []
    loaded = (positive(as_scalar(kind.get("Score"))) for kind in kinds) if len(kinds) > 1 else ()
    model = scalar(kinds[0], "Model") if kinds else scalar(ad, attributes.MODEL)
    change, changed_at = (
        as_number(scalar(ad, attributes.CHANGE)),
        as_number(scalar(ad, attributes.CHANGE_TIME)),
    )
    reason = scalar(ad, attributes.CHANGE_REASON)
    if status is None and attributes.SCORE in ad:
        status = "invalid" if score is None else "ok"
    unhealthy = scalar(ad, attributes.HEALTHY) is False
    return Machine(
        name=host,
        score=score,
        method=method_named(scalar(ad, attributes.METHOD_ID)),
        slowest_kind=min([score, *filter(None, loaded)]) if score else None,
        peak_score=positive(scalar(ad, attributes.PEAK_SCORE)) if score else None,
        cpus=min(positive(scalar(ad, "TotalCpus")) or 0, attributes.INT32_MAX),
        status=None if status is None else str(status).lower(),
        model=model if isinstance(model, str) else None,
        threads=positive(scalar(ad, attributes.THREADS)),
        cores=positive(scalar(ad, attributes.CORES)),
        detected_cpus=positive(scalar(ad, "DetectedCpus")),
        load_measured=scalar(ad, attributes.LOAD_MEASURED) is True,
        health_reason=str(scalar(ad, attributes.HEALTH_REASON) or "no reason given") if unhealthy else None,
        kflops=kflops if isinstance(kflops, (int, float)) else None,
        change=change if -1 <= change <= attributes.INT32_MAX else None,
        change_time=changed_at if 0 < changed_at <= MAX_TIME else None,
        change_reason=reason if isinstance(reason, str) else None,
    )
