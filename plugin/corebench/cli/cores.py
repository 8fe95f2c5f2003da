"""The table of cores that `run` and `status` show. rich takes 30 ms to load, so only drawing does."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from corebench.averages import fmean, median
from corebench.condor import attributes
from corebench.machine.node import Node
from corebench.machine.sysfs import Cpus, brief_list, format_list
from corebench.measure.results import Mode, Origin
from corebench.measure.score import REFERENCE_SCORE
from corebench.state.comparison import FAULT, is_slow, level
from corebench.state.health import Probe, among_kind
from corebench.state.history import History, latest_by_core, of_node
from corebench.text import columns, count, duration, plain, wrapped

MAX_ROWS = 24  # more cores than a screen has lines are shown as a grid
GRID_CELLS, BAR_CELLS = 16, 16

Line = list[tuple[str, str]]  # pieces of text, each with its style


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

    alone = {
        core[0]: Probe(result.speed.compute, level(result.occupancy))
        for core, result in latest_by_core(history, node.topology).items()
    }
    to_kind: dict[int, float] = {}
    for kind in node.kinds:
        own_kind = {cpu: each for cpu, each in alone.items() if node.topology.kind_of[cpu] is kind}
        to_kind.update(among_kind(history.health, kind, own_kind))

    def describe(cpus: Cpus) -> Core:
        lone, full = (latest.get((core_of[cpus[0]], mode)) for mode in (Mode.LONE, Mode.CORE))
        loaded = [
            fmean(scores)
            for run in node_runs
            if (scores := [run.samples[cpu].speed.score for cpu in cpus if cpu in run.samples])
        ]
        own = lone or full
        note = "among jobs" if own and own.stamp.origin is Origin.AMONG_JOBS else ""
        ratio = to_kind.get(core_of[cpus[0]][0], 1.0)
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


def show_node(node: Node, cores: Sequence[Core], values: Mapping[str, Any], offered: int, ages: bool) -> None:
    from rich.console import Console
    from rich.text import Text

    # No text is taken for markup: names come from sysfs.
    out, topology = Console(markup=False, highlight=False, emoji=False, soft_wrap=True), node.topology
    models = ", ".join(dict.fromkeys(kind.model for kind in topology.kinds if kind.model))
    size = f"{count(len(topology.cores), 'core')}, {count(len(topology.cpus), 'thread')}"
    usable = f", {node.usable_count} usable" if node.usable_count < len(topology.cpus) else ""
    out.print(wrapped(f"{models or 'Unnamed CPU'}: {size}{usable}") + "\n", style="bold")
    kinds: dict[str, list[Core]] = {}
    for core in cores:
        kinds.setdefault(plain(core.kind), []).append(core)
    if len(cores) <= MAX_ROWS:
        lines = list(_rows(cores, ages, "#" if out.options.ascii_only else "━"))
    else:
        grids = (_grid(alike, f"{name}: " if len(kinds) > 1 else "") for name, alike in kinds.items())
        lines = list(chain(*grids, _notes(cores)))
    out.print(*(Text.assemble(*line) for line in lines), sep="\n")
    if values[attributes.SCORE] is not None:
        out.print("\n" + _summary(values, offered))


def _rows(cores: Sequence[Core], ages: bool, cell: str) -> Iterator[Line]:
    best = max((core.alone or 0 for core in cores), default=0)
    hybrid = len({core.kind for core in cores}) > 1
    cells = BAR_CELLS // 2 if hybrid else BAR_CELLS
    every: dict[str, list[str]] = {
        "CPU": [format_list(core.cpus) for core in cores],
        "Kind": [plain(core.kind) if hybrid else "" for core in cores],
        ">Alone": [_figure(core.alone) for core in cores],
        "": [cell * round(cells * core.alone / best) if core.alone else "" for core in cores],
        ">SMT": [_figure(core.with_siblings) for core in cores],
        ">Loaded": [_figure(core.loaded) for core in cores],
        ">Age": [duration(time.time() - core.time) if ages and core.time else "" for core in cores],
        "Note": [core.note for core in cores],
    }
    shown = {header: column for header, column in every.items() if set(column) - {"", "-"}}
    styles = ["dim", *("red" if core.slow else "" for core in cores)]
    return ([piece] for piece in zip(columns(list(shown), list(zip(*shown.values()))).splitlines(), styles))


def _grid(alike: Sequence[Core], title: str) -> Iterator[Line]:
    scores = [core.alone for core in alike if core.alone]
    span = f": {min(scores):.1f} to {max(scores):.1f}, median {median(scores):.1f}" if scores else ""
    yield [(f"{title}{len(scores)} of {count(len(alike), 'core')} measured alone{span}", "")]
    for start in range(0, len(alike) if scores else 0, GRID_CELLS):
        row = alike[start : start + GRID_CELLS]
        cells = ((f" {_figure(core.alone, 0):>3}", "red" if core.slow else "") for core in row)
        yield [(f"CPU {row[0].cpus[0]:>3} to {row[-1].cpus[0]:>3}:", "dim"), *cells]


def _notes(cores: Sequence[Core]) -> list[Line]:
    cpus: dict[str, list[int]] = {}
    for core in cores:
        if core.note:
            cpus.setdefault(core.note, []).extend(core.cpus)
    return [[(wrapped(f"CPU {brief_list(each)}: {note}"), "")] for note, each in cpus.items()]


def _summary(values: Mapping[str, Any], offered: int) -> str:
    mbps = values[attributes.MEMORY]
    how = "measured" if values[attributes.LOAD_MEASURED] else "estimated"
    scores = {
        attributes.SCORE: f"per CPU with {count(offered, 'CPU')} busy ({how})",
        attributes.NODE_SCORE: "their total",
        attributes.PEAK_SCORE: f"one idle core; the reference core is {REFERENCE_SCORE}",
    }
    rows = [
        *((name, _figure(values[name]), words) for name, words in scores.items()),
        *((name, _figure(values[name], 0), "") for name in attributes.STOCK.values()),
        *([(attributes.MEMORY, _figure(mbps, 0), "memory bandwidth per CPU, with all busy")] if mbps else []),
        (attributes.STATUS, values[attributes.STATUS], f"spread {values[attributes.SPREAD]:.1%}"),
    ]
    return columns(["", ">", ""], rows)


def _figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"
