"""A node's results on the terminal. rich takes 30 ms to load, so this is imported only to draw."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.table import Table
from rich.text import Text

from corebench.cli.cores import Core
from corebench.cli.words import columns, count, duration
from corebench.condor import attributes
from corebench.condor.adtext import plain
from corebench.history.evidence import SLOW
from corebench.machine.files import format_list
from corebench.machine.node import Node
from corebench.measure.method import REFERENCE_SCORE

MAX_ROWS = 24  # more cores than a screen has lines are shown as a grid
BAR_CELLS = 16


def console(stderr: bool = False) -> Console:
    """Takes no text for markup: names come from sysfs, ads and users."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def _table(*headers: str) -> Table:
    """A header that starts with > is a column of numbers."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(header.lstrip(">"), justify="right" if header[:1] == ">" else "left", overflow="fold")
    return made


def _figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def show_node(node: Node, cores: Sequence[Core], values: Mapping[str, Any], offered: int, ages: bool) -> None:
    out, topology = console(), node.topology
    models = ", ".join(dict.fromkeys(plain(kind.model) for kind in topology.kinds if kind.model))
    size = f"{count(len(topology.cores), 'core')}, {count(len(topology.cpus), 'thread')}"
    usable = f", {node.usable_count} usable" if node.usable_count < len(topology.cpus) else ""
    out.print(f"{models or 'Unnamed CPU'}: {size}{usable}\n", style="bold")
    if len(cores) <= MAX_ROWS:
        out.print(_rows(cores, ages, "#" if out.options.ascii_only else "━"))
    else:
        _show_grids(out, cores)
    if values[attributes.SCORE] is not None:
        out.print("\n" + _summary(values, offered))


def _summary(values: Mapping[str, Any], offered: int) -> str:
    how = "measured" if values[attributes.LOAD_MEASURED] else "estimated"
    scores = {
        attributes.SCORE: f"per CPU with {count(offered, 'CPU')} busy ({how})",
        attributes.NODE_SCORE: "their total",
        attributes.PEAK_SCORE: f"one idle core; the reference CPU is {REFERENCE_SCORE}",
    }
    rows = [
        *((name, _figure(values[name]), words) for name, words in scores.items()),
        *((name, _figure(values[name], 0), "") for name in attributes.STOCK.values()),
        (attributes.STATUS, values[attributes.STATUS], f"spread {values[attributes.SPREAD]:.1%}"),
    ]
    return columns(["", ">", ""], rows)


def _slowness(cores: Sequence[Core]) -> Callable[[Core], str]:
    middles = {
        kind: median(core.alone for core in cores if core.kind == kind and core.alone)
        for kind in {core.kind for core in cores if core.alone}
    }

    def note(core: Core) -> str:
        ratio = core.alone / middles[core.kind] if core.alone else 1
        return f"{1 - ratio:.0%} below its kind" if ratio < SLOW else ""

    return note


def _rows(cores: Sequence[Core], ages: bool, cell: str) -> Table:
    best, slowness = max(core.alone or 0 for core in cores) if cores else 0, _slowness(cores)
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
        "Note": [core.note or slowness(core) for core in cores],
    }
    shown = {header: column for header, column in every.items() if set(column) - {"", "-"}}
    made = _table(*shown)
    for core, row in zip(cores, zip(*shown.values())):
        made.add_row(*row, style="red" if slowness(core) else None)
    return made


def _show_grids(out: Console, cores: Sequence[Core]) -> None:
    slowness = _slowness(cores)
    for kind in dict.fromkeys(core.kind for core in cores):
        mine = [core for core in cores if core.kind == kind]
        scores = [core.alone for core in mine if core.alone]
        spread = (
            f"{min(scores):.1f} to {max(scores):.1f}, median {median(scores):.1f}"
            if scores
            else "none measured"
        )
        out.print(f"{count(len(mine), plain(kind))} alone, by first CPU: {spread}")
        cells = (
            Text.assemble(
                (f"{core.cpus[0]:>3}:", "dim"),
                (f"{_figure(core.alone, 0):>3}", "red" if slowness(core) else ""),
            )
            for core in mine
        )
        out.print(Columns(cells, padding=(0, 2)))
    notes: dict[str, list[int]] = {}
    for core in cores:
        if note := core.note or slowness(core):
            notes.setdefault(note, []).extend(core.cpus)
    for note, cpus in notes.items():
        out.print(f"CPU {format_list(cpus)}: {note}")
