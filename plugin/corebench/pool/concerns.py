"""Which machines need a look: for what they say themselves, and for being unlike others of their model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from corebench.condor.attributes import is_valid_stock
from corebench.pool.machines import Machine
from corebench.state.comparison import FAULT, MIN_ALIKE, ODD_MACHINE, is_slow, to_peers
from corebench.state.status import Status
from corebench.text import count, duration

OTHER_WAY, OTHER_SETUP = 0.25, 0.55  # tolerances beside machines that were measured, or are set up, otherwise
MINORITY = 4  # a setup is odd where the usual one is so many times as common
OLD_S, OLDER = 86400, 4  # a result is old beyond this age, and so many times the usual one
NOT_INSTALLED = "not running us"
# A kind is a stable key for scripts. Those that do not read well have a heading of their own.
HEADINGS = {
    NOT_INSTALLED: "corebench is not running",
    "stale": "Results are stale",
    "failed": "Measuring has failed",
    "waiting": "Waiting for a first result",
    "slow": "Slower than their model",
    "fast": "Faster than their model",
    "fewer cores": "Fewer cores than their model",
    "more cores": "More cores than their model",
    "other SMT state": "SMT differs from their model",
    "miscounted": "CPUs are miscounted",
}


@dataclass(frozen=True)
class Concern:
    machine: str
    kind: str
    detail: str


Found = Iterator[tuple[Machine, str, str]]


def concerns(machines: Sequence[Machine]) -> list[tuple[Machine, Concern]]:
    """Sorted by kind, and the worst first where that is known."""
    found = [each for machine in machines for each in _of_its_startds(machine)]
    for peers in _grouped((each for each in machines if each.model), lambda each: each.model):
        if len(peers) >= MIN_ALIKE:
            found += [*_odd_speeds(peers), *_odd_counts(peers), *_low_bandwidths(peers)]
    found += _old_results(machines)
    names = Counter(machine.name for machine in machines)

    def named(machine: Machine) -> str:
        return (
            machine.name
            if names[machine.name] == 1
            else f"{machine.name} ({machine.address or machine.startd})"
        )

    return [
        (machine, Concern(named(machine), *rest))
        for machine, *rest in sorted(found, key=lambda each: each[1])
    ]


def _grouped(machines: Iterable[Machine], key: Callable[[Machine], Hashable]) -> Iterable[list[Machine]]:
    groups: dict[Hashable, list[Machine]] = defaultdict(list)
    for machine in machines:
        groups[key(machine)].append(machine)
    return groups.values()


def _of_its_startds(machine: Machine) -> Found:
    """A fault of one glidein shows, however well the others on its host are."""
    details: dict[str, list[str]] = defaultdict(list)
    for startd in machine.startds:
        for kind, detail in _own(startd, machine.is_share):
            details[kind].append(
                f"{startd.startd}{': ' * bool(detail)}{detail}" if machine.several else detail
            )
    return ((machine, kind, "; ".join(each)) for kind, each in details.items())


def _own(startd: Machine, is_share: bool) -> Iterator[tuple[str, str]]:
    if startd.health_reason:
        yield "unhealthy", startd.health_reason
    if startd.status is None:
        yield NOT_INSTALLED, ""
    elif startd.status in (Status.STALE, Status.FAILED, Status.WAITING):
        yield startd.status, ""
    elif startd.impossible_score:
        yield "impossible score", f"{startd.impossible_score:.1f} is too fast to be true, and is left out"
    elif startd.score is None:
        yield "invalid score", ""
    if _is_miscounted(startd, is_share):
        has = f"has {startd.threads or 0:g} threads on {startd.cores or 0:g} cores"
        limited = (
            f", of which it may use {startd.usable_cpus:g}"
            if (startd.usable_cpus or startd.cpus) < startd.cpus
            else ""
        )
        yield "miscounted", f"offers {startd.cpus:g} CPUs, and {has}{limited}"
    for name, figure in (("KFlops", startd.kflops), ("Mips", startd.mips)):
        if figure is not None and not is_valid_stock(figure):
            yield f"invalid {name}", str(figure)


def _is_miscounted(startd: Machine, is_share: bool) -> bool:
    """The daemon says what the startd should offer. Without its word, that is guessed from the counts."""
    if startd.right_cpus:
        return bool(startd.cpus) and startd.cpus != startd.right_cpus
    counts = (startd.threads, startd.cores)
    # Any other count is taken for the admin's choice. Half the cores is what repeated core ids give.
    by_default = startd.detected_cpus in (None, startd.cpus) or 2 * startd.cpus == startd.cores
    if not (by_default and startd.cpus and all(counts)):
        return False
    if startd.cpus > (startd.usable_cpus or startd.cpus):
        return True
    return startd.cpus not in (*counts, startd.usable_cpus) and not is_share


def _odd_speeds(peers: Sequence[Machine]) -> Found:
    """Each is compared with the machines most like it, of which there are enough."""
    members: list[tuple[float, Machine, Sequence[Hashable]]] = []
    for each in peers:
        if each.score:
            crowding = 1.0 if each.is_share else each.cpus / (each.threads or each.cpus or 1)
            setup = (
                each.method,
                each.threads == each.cores,
                None if each.is_share else round(min(1, crowding), 1),
            )
            way = *setup, each.load_measured, each.status
            members.append((each.speed, each, (way, setup, each.method)))
    members.sort(key=lambda member: member[0])
    speeds: dict[Hashable, list[float]] = defaultdict(list)
    for speed, _, circles in members:
        for circle in circles:
            speeds[circle].append(speed)
    found = []
    for speed, machine, circles in members:
        for circle, tolerance in zip(circles, (ODD_MACHINE, OTHER_WAY, OTHER_SETUP)):
            if len(others := speeds[circle]) >= MIN_ALIKE:
                ratio = to_peers(speed, others)
                if is_slow(min(ratio, 1 / ratio), tolerance):
                    found.append((ratio, machine, len(others)))
                break
    for ratio, machine, like in sorted(found, key=lambda each: -abs(each[0] - 1)):
        kind, side = ("slow", "below") if ratio < 1 else ("fast", "above")
        yield (
            machine,
            kind,
            f"scores {machine.score:.1f}, {abs(1 - ratio):.0%} {side} the median of {like:,} such machines",
        )


def _odd_counts(peers: Sequence[Machine]) -> Found:
    counted = [each for each in peers if each.threads and each.cores]

    def minority(value_of: Callable[[Machine], float]) -> Iterator[tuple[Machine, Machine, int]]:
        """Each odd machine, with a usual one and their number."""
        usual, *others = sorted(_grouped(counted, value_of), key=len, reverse=True) or [[]]
        for group in others:
            if MINORITY * len(group) <= len(usual) or len(group) == 1 < len(usual):
                yield from ((each, usual[0], len(usual)) for each in group)

    def cores(machine: Machine) -> str:
        return f"{machine.cores:g} cores" + (
            f" in {count(int(machine.packages), 'socket')}" if machine.packages else ""
        )

    for machine, usual, number in minority(lambda each: each.cores or 0):
        kind = "fewer cores" if (machine.cores or 0) < (usual.cores or 0) else "more cores"
        yield machine, kind, f"{cores(machine)}, where {number:,} of its model have {cores(usual)}"
    for machine, _, number in minority(lambda each: each.threads == each.cores):
        own, theirs = ("off", "on") if machine.threads == machine.cores else ("on", "off")
        yield machine, "other SMT state", f"SMT is {own}, and {theirs} in {number:,} of its model"


def _low_bandwidths(peers: Sequence[Machine]) -> Found:
    """The figure is per CPU, so it compares only where as many share the memory."""
    for group in _grouped(
        (each for each in peers if each.memory_mbps), lambda each: (each.threads, each.cpus)
    ):
        rates = sorted(each.memory_mbps or 0 for each in group)
        for each in group:
            if len(group) >= MIN_ALIKE and is_slow(ratio := to_peers(each.memory_mbps or 0, rates), FAULT):
                detail = f"{each.memory_mbps:,.0f} MB/s per CPU, {1 - ratio:.0%} below the median"
                yield each, "low memory bandwidth", f"{detail} of {len(group):,} such machines"


def _old_results(machines: Sequence[Machine]) -> Found:
    """A whole model may be set to measure rarely, so the others' age counts too."""
    dated = [each for each in machines if each.score and each.last_run]
    newest = max((each.last_run or 0 for each in dated), default=0)

    def age_s(machine: Machine) -> float:
        return (machine.heard or newest) - (machine.last_run or 0)

    everywhere = sorted(map(age_s, dated))
    for group in _grouped(dated, lambda each: each.model):
        ages = sorted(map(age_s, group)) if len(group) >= MIN_ALIKE else everywhere
        limit_s = max(OLD_S, OLDER * ages[(len(ages) - 1) // 2])
        for each in sorted((each for each in group if age_s(each) > limit_s), key=age_s, reverse=True):
            yield each, "old result", f"its newest result is {duration(age_s(each))} old"
