"""The per-core figures that `run` and `status` show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, median

from corebench.machine.node import Node
from corebench.machine.sysfs import Cpus
from corebench.measure.results import Mode, Origin
from corebench.state.comparison import FAULT, is_slow
from corebench.state.health import among_kind
from corebench.state.history import History, latest_by_core, of_node


@dataclass(frozen=True)
class Core:
    cpus: Cpus
    kind: str
    alone: float | None
    with_siblings: float | None  # per CPU, as is the next
    loaded: float | None
    time: int | None
    note: str
    slow: bool


def describe_cores(history: History, node: Node, offered: int, notes: Mapping[int, str]) -> list[Core]:
    """Each usable core, from its latest results. `notes` say, by CPU, why one has none."""
    core_of = node.topology.core_of
    latest = {(core_of.get(result.cpu), result.mode): result for result in history.results}
    node_runs = of_node(history, node.loaded_cpus(offered))

    alone = list(latest_by_core(history, node.topology).values())
    to_kind: dict[int, float] = {}
    for kind in node.kinds:
        own_kind = [result for result in alone if node.topology.kind_of[result.cpu] is kind]
        to_kind.update(among_kind(history.health, kind, own_kind))

    def describe(cpus: Cpus) -> Core:
        lone, full = (latest.get((core_of[cpus[0]], mode)) for mode in (Mode.LONE, Mode.CORE))
        loaded = [
            fmean(scores)
            for run in node_runs
            if (scores := [run.samples[cpu].speed.score for cpu in cpus if cpu in run.samples])
        ]
        own = lone or full
        note = "provisional" if own and own.stamp.origin is Origin.PROVISIONAL else ""
        ratio = to_kind.get(lone.cpu, 1.0) if lone else 1.0
        if slow := is_slow(ratio, FAULT):
            note = f"{1 - ratio:.0%} below its kind"
        return Core(
            cpus=cpus,
            kind=node.topology.kind_of[cpus[0]].name,
            alone=lone.speed.score if lone else None,
            with_siblings=full.speed.score if full else None,
            loaded=median(loaded) if loaded else None,
            time=own.stamp.time if own else None,
            note=note if own else notes.get(cpus[0], "not measured yet"),
            slow=slow,
        )

    return list(map(describe, node.cores))
