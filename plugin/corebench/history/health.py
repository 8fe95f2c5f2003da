"""Judges each finished round: a slow core, a slow node, lost CPUs, wrong answers. Pure.

A false alarm can drain a pool, so every doubt is settled in the node's favour:
- Only the compute kernels' fastest calls count. What neighbours take is not the CPU's fault.
- A core is compared with its own kind, and allowed for where its rated clock is lower.
- A result is compared with a past at least as full, since clocks fall as a node fills.
- Boot runs and provisional results are neither judged nor learnt from.

A baseline stops learning once it is full, so that a slow decline shows too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from statistics import median, median_high, median_low

from corebench.history.evidence import ROUNDS, SLOW, Evidence, Health
from corebench.history.results import Origin, Result
from corebench.history.rolling import CLOCK_DROP
from corebench.machine.files import brief_list
from corebench.machine.kinds import Kind
from corebench.machine.topology import Topology
from corebench.measure.runs import Mode

STEPS = 20  # of occupancy
MIN_BASELINE, FULL_BASELINE = 5, 32  # rounds at one step

Baseline = Mapping[int, tuple[float, ...]]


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


def _review_kind(health: Health, kind: Kind, results: Sequence[Result]) -> Health:
    baseline, before = health.baselines.get(kind.name, {}), health.kinds.get(kind.name, Evidence())
    trusted = [result for result in results if not health.cores.get(result.cpu, Evidence()).suspect]
    typical_khz = median_low(kind.rated_khz.values()) if kind.rated_khz else 0

    def speed(result: Result, beside_khz: int = typical_khz) -> float:
        rating = min(1.0, kind.rated_khz[result.cpu] / beside_khz) if beside_khz else 1.0
        return result.fastest / rating / health.accepted.get(result.cpu, 1.0)

    def to_past(result: Result) -> float | None:
        expected = _expected(baseline, result.occupancy)
        return speed(result) / expected if expected else None

    def to_peers(result: Result) -> float | None:
        ratios = [
            speed(result, kind.rated_khz.get(peer.cpu, 0)) / peer.fastest
            for peer in trusted
            if peer.cpu != result.cpu and _step(peer.occupancy) >= _step(result.occupancy) - 1
        ]
        return median_high(ratios) if ratios else None

    cores = dict(health.cores)
    for result in results:
        if ratio := to_peers(result) or (None if before.flagged else to_past(result)):
            cores[result.cpu] = cores.get(result.cpu, Evidence()).after(ratio)
    evidence = before
    ratios = [ratio for result in trusted or results if (ratio := to_past(result))]
    # A core that is already in doubt says nothing against the others.
    if ratios and (trusted or before.flagged or median_high(ratios) >= SLOW):
        evidence = before.after(median_high(ratios))
    if before.flagged and not evidence.flagged:
        cores = {cpu: each for cpu, each in cores.items() if cpu not in kind.cpus}
    if trusted and not evidence.suspect:
        middle = sorted(trusted, key=speed)[len(trusted) // 2]
        step = _step(middle.occupancy)
        baseline = {
            **baseline,
            step: (*baseline.get(step, ()), round(middle.fastest, 4))[:FULL_BASELINE],
        }
    return replace(
        health,
        baselines={**health.baselines, kind.name: baseline},
        kinds={**health.kinds, kind.name: evidence},
        cores={cpu: each for cpu, each in cores.items() if each.suspect},
    )


def _step(occupancy: float) -> int:
    """Finer near zero, where the first busy cores cost the most turbo."""
    return round(STEPS * math.sqrt(occupancy))


def _expected(baseline: Baseline, occupancy: float) -> float | None:
    """From the nearest known step that is at least as full. Failing that, the worst a full node could do."""
    known = sorted(step for step, speeds in baseline.items() if len(speeds) >= MIN_BASELINE)
    if fuller := [step for step in known if step >= _step(occupancy)]:
        return median(baseline[fuller[0]])
    return median(baseline[known[-1]]) * (1 - CLOCK_DROP) if known else None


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
