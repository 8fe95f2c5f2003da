"""The per-core figures that `run` and `status` show."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, median

from corebench.history.results import History, Origin, Result, of_node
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


def describe_cores(
    history: History, node: Node, offered: int, notes: Mapping[int, str], keep: int
) -> list[Core]:
    """Each usable core, from the median of its latest `keep` results."""
    by_core: dict[tuple[Cpus | None, Mode], list[Result]] = {}
    for result in history.results:
        by_core.setdefault((node.topology.core_of.get(result.cpu), result.mode), []).append(result)
    node_runs = of_node(history, node.loaded_cpus(offered))
    cores = []
    for cpus in node.cores:
        lone, full = (
            by_core.get((node.topology.core_of[cpus[0]], mode), [])[-keep:] for mode in (Mode.LONE, Mode.CORE)
        )
        loaded = [
            fmean(scores)
            for run in node_runs
            if (scores := [run.samples[cpu].speed.score for cpu in cpus if cpu in run.samples])
        ]
        own = lone or full
        note = "provisional" if own and own[-1].stamp.origin is Origin.PROVISIONAL else ""
        cores.append(
            Core(
                cpus,
                node.topology.kind_of[cpus[0]].name,
                _middle([result.speed.score for result in lone]),
                _middle([result.speed.score for result in full]),
                _middle(loaded),
                own[-1].stamp.time if own else None,
                note if own else notes.get(cpus[0], "not measured yet"),
            )
        )
    return cores


def _middle(scores: list[float]) -> float | None:
    return median(scores) if scores else None
