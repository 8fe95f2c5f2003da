"""Judges each finished round: a slow core, a slow node, lost CPUs, wrong answers. Pure.

A false alarm can drain a pool, so every doubt is settled in the node's favour:
- Only the compute kernels' fastest calls count. What neighbours take is not the CPU's fault.
- A core is compared with its own kind, and allowed for where its rated clock is lower.
- A result is compared with a past at least as full, since clocks fall as a node fills.
- Boot runs and provisional results are neither judged nor learnt from.

A baseline stops learning once it is full, so that a slow decline shows too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import median, median_high, median_low

from corebench.machine.sysfs import Cpus, brief_list
from corebench.machine.topology import Kind, Topology
from corebench.measure.results import Mode, Origin, Result
from corebench.state.comparison import CHANGE, FAULT, FULL, ROUNDS, change, is_slow, level, to_past, to_peers

MIN_BASELINE, FULL_BASELINE = 5, 32  # rounds at one level of occupancy

Baseline = Mapping[int, tuple[float, ...]]


@dataclass(frozen=True)
class Evidence:
    """One subject's latest rounds, each as a ratio to what was expected."""

    ratios: tuple[float, ...] = ()
    flagged: bool = False

    def after(self, ratio: float, to_flag: int = ROUNDS, to_clear: int = ROUNDS - 1) -> Evidence:
        ratios = (*self.ratios, ratio)[-ROUNDS:]
        if self.flagged:  # a narrower tolerance keeps a borderline core from flapping
            return Evidence(ratios, change(ratios, CHANGE, len(ratios) - to_clear + 1) < 0)
        return Evidence(ratios, change(ratios, FAULT, to_flag) < 0)

    @property
    def suspect(self) -> bool:
        return self.flagged or (bool(self.ratios) and is_slow(self.ratios[-1], FAULT))


@dataclass(frozen=True)
class Health:
    """What is remembered between rounds."""

    software: str = ""
    baselines: Mapping[str, Baseline] = field(default_factory=dict)  # by kind
    kinds: Mapping[str, Evidence] = field(default_factory=dict)
    cores: Mapping[int, Evidence] = field(default_factory=dict)  # by the CPU measured, as are the next two
    answers: Mapping[int, Evidence] = field(default_factory=dict)  # 0 for a wrong one, 1 for right ones
    accepted: Mapping[int, float] = field(default_factory=dict)
    cpus: Cpus = ()  # all that have been online
    smt_disabled: bool = False
    presence: Evidence = field(default_factory=Evidence)  # 0 for a round that missed some of them
    cause: str = ""

    def without_speeds(self) -> Health:
        """What still holds under another method: wrong answers, lost CPUs, and cores accepted as slow."""
        return replace(self, software="", baselines={}, kinds={}, cores={}, cause="")

    @property
    def suspects(self) -> frozenset[int]:
        return frozenset(cpu for table in (self.cores, self.answers) for cpu in table if table[cpu].suspect)


def review(health: Health, results: Sequence[Result], wrong: Set[int], topology: Topology) -> Health:
    """Takes one round's results, and the CPUs that gave a wrong answer in it."""
    results = [result for result in results if result.stamp.origin is Origin.ROUND]
    lone = [result for result in results if result.mode is Mode.LONE]
    if lone and lone[-1].software != health.software:
        health = replace(health, software=lone[-1].software, baselines={}, kinds={})
    for kind in topology.kinds:
        if mine := [result for result in lone if topology.kind_of.get(result.cpu) is kind]:
            health = _review_kind(health, kind, mine)
    right = {cpu for result in results for cpu in result.samples}
    return _review_presence(_review_answers(health, right, wrong), topology)


def accept(health: Health, topology: Topology) -> Health:
    """Take the machine as it is now for normal. Wrong answers never are."""
    slow = {
        cpu: health.accepted.get(cpu, 1) * min(each.ratios)
        for cpu, each in health.cores.items()
        if each.flagged
    }
    return Health(
        answers=health.answers,
        accepted={**health.accepted, **slow},
        cpus=topology.cpus,
        smt_disabled=topology.smt_disabled,
    )


def reason(health: Health, topology: Topology) -> str:
    """Why the node is unhealthy; empty if it is not."""

    def flagged(table: Mapping[int, Evidence]) -> dict[int, Evidence]:
        return {cpu: each for cpu, each in table.items() if each.flagged and cpu in topology.core_of}

    def by(evidence: Sequence[Evidence]) -> str:
        # In steps of five, so that noise does not rewrite the ad.
        return f"about {5 * round(20 * (1 - min(min(each.ratios) for each in evidence)))}% slower"

    parts, cores = [], flagged(health.cores)
    if answers := flagged(health.answers):
        parts.append(f"CPU {brief_list(answers)}: repeated wrong answers")
    if health.presence.flagged and (lost := set(health.cpus).difference(topology.cpus)):
        parts.append(f"CPU {brief_list(lost)}: offline")
    for kind in topology.kinds:
        if (evidence := health.kinds.get(kind.name)) and evidence.flagged:
            parts.append(f"CPU {brief_list(kind.cpus)}: {by([evidence])} than before")
        elif slow := [cpu for cpu in cores if topology.kind_of[cpu] is kind]:
            parts.append(f"CPU {brief_list(slow)}: {by([cores[cpu] for cpu in slow])} than its kind")
    return "; ".join([*parts, f"likely cause: {health.cause}"] if parts and health.cause else parts)


def slow_cpus(health: Health, topology: Topology) -> list[int]:
    """Those whose clocks are worth a look."""
    kinds = (kind for kind in topology.kinds if health.kinds.get(kind.name, Evidence()).suspect)
    cores = (cpu for cpu, evidence in health.cores.items() if evidence.suspect)
    return sorted({*cores, *(cpu for kind in kinds for cpu in kind.cpus)})


def among_kind(health: Health, kind: Kind, results: Sequence[Result]) -> dict[int, float]:
    """By CPU, each lone result's ratio to the trusted ones that were taken on a node about as full."""
    trusted = _trusted(health, results)

    @cache
    def peers(khz: int, least: int) -> dict[int, float]:
        alike = (peer for peer in trusted if level(peer.occupancy) >= least)
        return {peer.cpu: peer.fastest * _rating(khz, kind.rated_khz.get(peer.cpu, 0)) for peer in alike}

    ratios = {}
    for result in results:
        speeds = peers(kind.rated_khz.get(result.cpu, 0), level(result.occupancy) - 1)
        if len(speeds) > (result.cpu in speeds):
            own = result.fastest / health.accepted.get(result.cpu, 1.0)
            ratios[result.cpu] = to_peers(own, sorted(speeds.values()))
    return ratios


def _trusted(health: Health, results: Sequence[Result]) -> list[Result]:
    return [result for result in results if not health.cores.get(result.cpu, Evidence()).suspect]


def _rating(khz: int, beside_khz: int) -> float:
    return min(1.0, khz / beside_khz) if beside_khz else 1.0


def _review_kind(health: Health, kind: Kind, results: Sequence[Result]) -> Health:
    baseline, before = health.baselines.get(kind.name, {}), health.kinds.get(kind.name, Evidence())
    trusted, to_kind = _trusted(health, results), among_kind(health, kind, results)
    typical_khz = median_low(kind.rated_khz.values() or [0])

    def speed(result: Result) -> float:
        rating = _rating(kind.rated_khz.get(result.cpu, 0), typical_khz)
        return result.fastest / rating / health.accepted.get(result.cpu, 1.0)

    def to_baseline(result: Result) -> float | None:
        known = sorted(each for each, speeds in baseline.items() if len(speeds) >= MIN_BASELINE)
        if not known:
            return None
        # From the nearest known level that is at least as full. Failing that, allow for a full node.
        then = next((each for each in known if each >= level(result.occupancy)), None)
        now, then = (FULL, known[-1]) if then is None else (then, then)
        return to_past(speed(result), now, median(baseline[then]), then)

    cores = dict(health.cores)
    for result in results:
        if ratio := to_kind.get(result.cpu) or (None if before.flagged else to_baseline(result)):
            cores[result.cpu] = cores.get(result.cpu, Evidence()).after(ratio)
    evidence = before
    ratios = [ratio for result in trusted or results if (ratio := to_baseline(result))]
    # A core that is already in doubt says nothing against the others.
    if ratios and (trusted or before.flagged or not is_slow(median_high(ratios), FAULT)):
        evidence = before.after(median_high(ratios))
    if before.flagged and not evidence.flagged:
        cores = {cpu: each for cpu, each in cores.items() if cpu not in kind.cpus}
    if trusted and not evidence.suspect:
        middle = sorted(trusted, key=speed)[len(trusted) // 2]
        at = level(middle.occupancy)
        baseline = {**baseline, at: (*baseline.get(at, ()), round(middle.fastest, 4))[:FULL_BASELINE]}
    return replace(
        health,
        baselines={**health.baselines, kind.name: baseline},
        kinds={**health.kinds, kind.name: evidence},
        cores={cpu: each for cpu, each in cores.items() if each.suspect},
    )


def _review_answers(health: Health, right: Set[int], wrong: Set[int]) -> Health:
    answers = dict(health.answers)
    # If no CPU gets it right, the fault is the software's, and the same on every node.
    for cpu in (wrong | (right & answers.keys())) if right - wrong else ():
        answers[cpu] = answers.get(cpu, Evidence()).after(float(cpu not in wrong), to_flag=2, to_clear=ROUNDS)
    return replace(health, answers={cpu: each for cpu, each in answers.items() if 0 in each.ratios})


def _review_presence(health: Health, topology: Topology) -> Health:
    cpus = {*health.cpus, *topology.cpus}
    if topology.smt_disabled != health.smt_disabled:
        cpus = set(topology.cpus)  # the admin's choice, not a loss
    presence = health.presence.after(float(len(cpus) == len(topology.cpus)), to_clear=1)
    return replace(health, cpus=tuple(sorted(cpus)), presence=presence, smt_disabled=topology.smt_disabled)
