"""Judges what a round has seen: a slow core or node, lost CPUs, wrong answers, crashes, slow memory. Pure.

A false alarm can drain a pool, so every doubt is settled in the node's favour:
- Speed is that of the probe, which follows the clock. What neighbours take is not the CPU's fault.
- A core is compared with its own kind, and allowed for where its rated clock is lower.
- A kind is as fast as its fastest core, and is compared with a past at least as full.
- It takes many probes, and a much better speed clears it, so that noise cannot make it flap.
- New software or firmware starts a new baseline.

A baseline stops learning once it is full, so that a slow decline shows too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from corebench.averages import median, median_low
from corebench.machine.sysfs import Cpus, brief_list
from corebench.machine.topology import Kind, Topology
from corebench.state import comparison
from corebench.state.comparison import CHANGE, FAULT, FULL, RECOVERED, ROUNDS, change, is_slow

TO_FLAG, TO_CLEAR = (7, 9), (12, 14)  # so many of the latest so many probes
MIN_BASELINE, FULL_BASELINE = 5, 32  # rounds at one level of occupancy
MEMORY_BOOTS = 2

Baseline = Mapping[int, tuple[float, ...]]
Share = tuple[int, int]


class Probe(NamedTuple):
    speed: float
    level: int  # of occupancy
    among_jobs: bool = False


@dataclass(frozen=True)
class Seen:
    """What one round has found, by CPU."""

    probes: Mapping[int, Probe] = field(default_factory=dict)
    right: frozenset[int] = frozenset()  # gave a sample
    wrong: frozenset[int] = frozenset()
    crashed: frozenset[int] = frozenset()  # or hung


@dataclass(frozen=True)
class Evidence:
    """One subject's latest rounds, each as a ratio to what was expected."""

    ratios: tuple[float, ...] = ()
    flagged: bool = False

    def after(self, ratio: float, to_flag: Share = TO_FLAG, to_clear: Share = TO_CLEAR) -> Evidence:
        ratios = (*self.ratios, round(ratio, 3))[-max(to_flag[1], to_clear[1]) :]
        if not self.flagged:
            return Evidence(ratios, change(ratios[-to_flag[1] :], FAULT, to_flag[0]) < 0)
        latest = ratios[-to_clear[1] :]
        return Evidence(ratios, change(latest, RECOVERED, len(latest) - to_clear[0] + 1) < 0)

    @property
    def in_doubt(self) -> bool:
        """One of the last two rounds speaks against the verdict."""
        tolerance = RECOVERED if self.flagged else FAULT
        return any(is_slow(ratio, tolerance) != self.flagged for ratio in self.ratios[-2:])

    @property
    def typical(self) -> float:
        """Of the slow rounds."""
        return median_low([ratio for ratio in self.ratios if is_slow(ratio, RECOVERED)] or self.ratios)

    @property
    def suspect(self) -> bool:
        return self.flagged or self.in_doubt


@dataclass(frozen=True)
class Memory:
    """The bandwidth in whole-node runs, in MB/s per CPU."""

    boot: str = ""
    cpus: int = 0
    before: tuple[float, ...] = ()  # the lowest of each earlier boot
    since: tuple[float, ...] = ()  # the lowest and the highest of this one


@dataclass(frozen=True)
class Health:
    """What is remembered between rounds."""

    software: str = ""  # and firmware, that the baselines hold for
    baselines: Mapping[str, Baseline] = field(default_factory=dict)  # by kind
    kinds: Mapping[str, Evidence] = field(default_factory=dict)
    cores: Mapping[int, Evidence] = field(default_factory=dict)  # by a core's first CPU
    answers: Mapping[int, Evidence] = field(
        default_factory=dict
    )  # by CPU: 0 for a wrong one, 1 for right ones
    crashes: Mapping[int, Evidence] = field(default_factory=dict)  # likewise
    accepted: Mapping[int, float] = field(default_factory=dict)  # the cores that may be slow, and how slow
    cpus: Cpus = ()  # all that have been online
    smt_disabled: bool = False
    presence: Evidence = field(default_factory=Evidence)  # 0 for a round that missed some of them
    cause: str = ""
    memory: Memory = field(default_factory=Memory)

    def without_speeds(self) -> Health:
        """What still holds under another method: wrong answers, lost CPUs, and cores accepted as slow."""
        return replace(self, software="", baselines={}, kinds={}, cores={}, cause="", memory=Memory())

    @property
    def suspects(self) -> frozenset[int]:
        tables = self.cores, self.answers, self.crashes
        return frozenset(cpu for table in tables for cpu in table if table[cpu].suspect)

    def has_new_doubt(self, before: Health) -> bool:
        """Whether another probe, soon, could change the verdict."""
        kinds = (each for name, each in self.kinds.items() if each != before.kinds.get(name))
        cores = (each for cpu, each in self.cores.items() if each != before.cores.get(cpu))
        return any(each.in_doubt for each in (*kinds, *cores))


def review(health: Health, seen: Seen, topology: Topology, software: str) -> Health:
    if software != health.software:
        health = replace(health, software=software, baselines={}, kinds={})
    probes = {
        topology.core_of[cpu][0]: probe for cpu, probe in seen.probes.items() if cpu in topology.core_of
    }
    for kind in topology.kinds:
        if own := {cpu: probe for cpu, probe in probes.items() if topology.kind_of[cpu] is kind}:
            health = _review_kind(_review_cores(health, kind, own), kind, own)
    cpus = {*health.cpus, *topology.cpus}
    if topology.smt_disabled != health.smt_disabled:
        cpus = set(topology.cpus)  # the admin's choice, not a loss
    return replace(
        health,
        answers=_review_faults(health.answers, seen.wrong, seen.right, ROUNDS - 1),
        crashes=_review_faults(health.crashes, seen.crashed - seen.right, seen.right, ROUNDS),
        cpus=tuple(sorted(cpus)),
        smt_disabled=topology.smt_disabled,
        presence=health.presence.after(float(len(cpus) == len(topology.cpus)), (ROUNDS, ROUNDS), (1, 1)),
    )


def accept(health: Health, topology: Topology) -> Health:
    """Take the machine as it is now for normal. Wrong answers never are."""
    flagged = ((cpu, each) for cpu, each in health.cores.items() if each.flagged)
    slow = {cpu: health.accepted.get(cpu, 1) * each.typical for cpu, each in flagged}
    kept = replace(
        Health(), software=health.software, answers=health.answers, memory=replace(health.memory, before=())
    )
    return replace(
        kept, accepted={**health.accepted, **slow}, cpus=topology.cpus, smt_disabled=topology.smt_disabled
    )


def reason(health: Health, topology: Topology) -> str:
    """Why the node is unhealthy; empty if it is not."""

    def flagged(table: Mapping[int, Evidence]) -> dict[int, Evidence]:
        return {cpu: each for cpu, each in table.items() if each.flagged and cpu in topology.core_of}

    def by(*evidence: Evidence) -> str:
        # In steps of five, so that noise does not rewrite the ad.
        return f"about {5 * round(20 * (1 - min(each.typical for each in evidence)))}% slower"

    parts, cores = [], flagged(health.cores)
    for table, words in (
        (health.answers, "repeated wrong answers"),
        (health.crashes, "workers crash or hang"),
    ):
        if cpus := flagged(table):
            parts.append(f"CPU {brief_list(cpus)}: {words}")
    if health.presence.flagged and (lost := set(health.cpus).difference(topology.cpus)):
        parts.append(f"CPU {brief_list(lost)}: offline")
    for kind in topology.kinds:
        if (evidence := health.kinds.get(kind.name)) and evidence.flagged:
            parts.append(f"CPU {brief_list(kind.cpus)}: {by(evidence)} than before")
        elif slow := [cpu for cpu in cores if topology.kind_of[cpu] is kind]:
            parts.append(f"CPU {brief_list(slow)}: {by(*(cores[cpu] for cpu in slow))} than its kind")
    return "; ".join([*parts, f"likely cause: {health.cause}"] if parts and health.cause else parts)


def slow_cpus(health: Health, topology: Topology) -> list[int]:
    """Those whose clocks are worth a look."""
    kinds = (kind for kind in topology.kinds if health.kinds.get(kind.name, Evidence()).suspect)
    return sorted({*health.cores, *(cpu for kind in kinds for cpu in kind.cpus)})


def after_node_run(health: Health, mbps: float, cpus: int, boot: str) -> Health:
    memory = health.memory if health.memory.cpus == cpus else Memory(boot, cpus)
    if memory.boot != boot:  # a loss is remembered until it is mended or accepted
        before = memory.before if memory_loss(health) else (*memory.before, *memory.since[:1])
        memory = Memory(boot, cpus, before[-MEMORY_BOOTS:])
    seen = (*memory.since, mbps)
    return replace(health, memory=replace(memory, since=(min(seen), max(seen))))


def memory_loss(health: Health) -> str:
    """In words; empty if there is none. It is worth a look, but no reason to keep jobs away."""
    before, since = health.memory.before, health.memory.since
    if not (before and since and is_slow(max(since) / min(before), CHANGE)):
        return ""
    now, then = f"{max(since):,.0f} MB/s", f"{min(before):,.0f} MB/s"
    return f"memory bandwidth per CPU is {now}, and was at least {then} before a reboot"


def among_kind(health: Health, kind: Kind, probes: Mapping[int, Probe]) -> dict[int, float]:
    """By core, the ratio to the trusted cores that were measured on a node about as full."""
    trusted = {cpu: probe for cpu, probe in probes.items() if cpu not in health.cores}

    @cache
    def peers(khz: int, least: int) -> list[float]:
        alike = ((cpu, peer) for cpu, peer in trusted.items() if peer.level >= least)
        return sorted(peer.speed * _rating(khz, kind.rated_khz.get(cpu, 0)) for cpu, peer in alike)

    return {
        cpu: comparison.to_peers(probe.speed / health.accepted.get(cpu, 1.0), speeds)
        for cpu, probe in probes.items()
        if len(speeds := peers(kind.rated_khz.get(cpu, 0), probe.level - 1)) > (cpu in trusted)
    }


def _rating(khz: int, beside_khz: int) -> float:
    return min(1.0, khz / beside_khz) if beside_khz else 1.0


def _review_cores(health: Health, kind: Kind, probes: Mapping[int, Probe]) -> Health:
    cores = dict(health.cores)
    for cpu, ratio in among_kind(health, kind, probes).items():
        before = cores.get(cpu, Evidence())
        # A job's own instructions can lower its core's clock by as much as a full node does.
        if probes[cpu].among_jobs and not is_slow(comparison.to_past(ratio, FULL, 1, 0), FAULT):
            if before.flagged and is_slow(ratio, RECOVERED):
                continue
            ratio = 1.0
        cores[cpu] = before.after(ratio)
    return replace(health, cores={cpu: each for cpu, each in cores.items() if each.suspect})


def _review_kind(health: Health, kind: Kind, probes: Mapping[int, Probe]) -> Health:
    baseline, evidence = health.baselines.get(kind.name, {}), health.kinds.get(kind.name, Evidence())
    typical_khz = median_low(kind.rated_khz.values() or [0])
    rated = [
        (
            probe.speed / _rating(kind.rated_khz.get(cpu, 0), typical_khz) / health.accepted.get(cpu, 1.0),
            probe.level,
        )
        for cpu, probe in probes.items()
        if cpu not in health.cores  # a core that is in doubt says nothing against the others
    ]
    if not rated:
        return health
    speed, level = max(rated)
    known = sorted(each for each, speeds in baseline.items() if len(speeds) >= MIN_BASELINE)
    if known:
        # From the nearest known level that is at least as full. Failing that, allow for a full node.
        then = next((each for each in known if each >= level), known[-1])
        ratio = comparison.to_past(speed, FULL if then < level else then, median(baseline[then]), then)
        if then == level or not evidence.flagged or level < known[0]:  # an allowance is no recovery
            evidence = evidence.after(ratio)
    if not evidence.suspect:
        baseline = {**baseline, level: (*baseline.get(level, ()), round(speed, 4))[:FULL_BASELINE]}
    return replace(
        health,
        baselines={**health.baselines, kind.name: baseline},
        kinds={**health.kinds, kind.name: evidence},
    )


def _review_faults(
    table: Mapping[int, Evidence], bad: frozenset[int], right: frozenset[int], to_flag: int
) -> dict[int, Evidence]:
    found = dict(table)
    # If no CPU gets it right, the fault is the software's, and the same on every node.
    for cpu in (bad | (right & found.keys())) if right - bad else ():
        found[cpu] = found.get(cpu, Evidence()).after(
            float(cpu not in bad), (to_flag, ROUNDS), (ROUNDS, ROUNDS)
        )
    return {cpu: each for cpu, each in found.items() if each.flagged or 0 in each.ratios}
