"""The per-core figures that `run` and `status` show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, median

from corebench.history.results import History, Origin, of_node
from corebench.machine.files import Cpus
from corebench.machine.node import Node
from corebench.measure.runs import Mode


@dataclass(frozen=True)
class Core:
    cpus: Cpus
    kind: str
    alone: float | None
    with_siblings: float | None  # per CPU, as is the next
    loaded: float | None
    time: int | None
    note: str


def describe_cores(history: History, node: Node, offered: int, notes: Mapping[int, str]) -> list[Core]:
    """Each usable core, from its latest results. `notes` say, by CPU, why one has none."""
    core_of = node.topology.core_of
    latest = {(core_of.get(result.cpu), result.mode): result for result in history.results}
    node_runs = of_node(history, node.loaded_cpus(offered))

    def describe(cpus: Cpus) -> Core:
        lone, full = (latest.get((core_of[cpus[0]], mode)) for mode in (Mode.LONE, Mode.CORE))
        loaded = [
            fmean(scores)
            for run in node_runs
            if (scores := [run.samples[cpu].speed.score for cpu in cpus if cpu in run.samples])
        ]
        own = lone or full
        note = "provisional" if own and own.stamp.origin is Origin.PROVISIONAL else ""
        return Core(
            cpus=cpus,
            kind=node.topology.kind_of[cpus[0]].name,
            alone=lone.speed.score if lone else None,
            with_siblings=full.speed.score if full else None,
            loaded=median(loaded) if loaded else None,
            time=own.stamp.time if own else None,
            note=note if own else notes.get(cpus[0], "not measured yet"),
        )

    return list(map(describe, node.cores))
