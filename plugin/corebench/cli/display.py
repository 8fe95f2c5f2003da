"""A node's results on the terminal. rich takes 30 ms to load, so this is imported only to draw."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from rich.console import Console
from rich.text import Text

from corebench.cli.cores import Core
from corebench.condor import attributes
from corebench.machine.node import Node
from corebench.machine.sysfs import brief_list, format_list
from corebench.measure.score import REFERENCE_SCORE
from corebench.text import columns, count, duration, plain, wrapped

MAX_ROWS = 24  # more cores than a screen has lines are shown as a grid
GRID_CELLS, BAR_CELLS = 16, 16


def console(stderr: bool = False) -> Console:
    """Takes no text for markup: names come from sysfs, ads and users."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_node(node: Node, cores: Sequence[Core], values: Mapping[str, Any], offered: int, ages: bool) -> None:
    out, topology = console(), node.topology
    models = ", ".join(dict.fromkeys(kind.model for kind in topology.kinds if kind.model))
    size = f"{count(len(topology.cores), 'core')}, {count(len(topology.cpus), 'thread')}"
    usable = f", {node.usable_count} usable" if node.usable_count < len(topology.cpus) else ""
    out.print(wrapped(f"{models or 'Unnamed CPU'}: {size}{usable}") + "\n", style="bold")
    kinds: dict[str, list[Core]] = {}
    for core in cores:
        kinds.setdefault(plain(core.kind), []).append(core)
    if len(cores) <= MAX_ROWS:
        out.print(*_rows(cores, ages, "#" if out.options.ascii_only else "━"), sep="\n")
    else:
        for name, alike in kinds.items():
            out.print(*_grid(alike, f"{name}: " if len(kinds) > 1 else ""), sep="\n")
        for note in _notes(cores):
            out.print(note)
    if values[attributes.SCORE] is not None:
        out.print("\n" + _summary(values, offered))


def _rows(cores: Sequence[Core], ages: bool, cell: str) -> Iterator[Text]:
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
    return map(Text, columns(list(shown), list(zip(*shown.values()))).splitlines(), styles)


def _grid(alike: Sequence[Core], title: str) -> Iterator[Text]:
    scores = [core.alone for core in alike if core.alone]
    span = f": {min(scores):.1f} to {max(scores):.1f}, median {median(scores):.1f}" if scores else ""
    yield Text(f"{title}{len(scores)} of {count(len(alike), 'core')} measured alone{span}")
    for start in range(0, len(alike) if scores else 0, GRID_CELLS):
        row = alike[start : start + GRID_CELLS]
        cells = ((f" {_figure(core.alone, 0):>3}", "red" if core.slow else "") for core in row)
        yield Text.assemble((f"CPU {row[0].cpus[0]:>3} to {row[-1].cpus[0]:>3}:", "dim"), *cells)


def _notes(cores: Sequence[Core]) -> list[str]:
    cpus: dict[str, list[int]] = {}
    for core in cores:
        if core.note:
            cpus.setdefault(core.note, []).extend(core.cpus)
    return [wrapped(f"CPU {brief_list(each)}: {note}") for note, each in cpus.items()]


def _summary(values: Mapping[str, Any], offered: int) -> str:
    how = "measured" if values[attributes.LOAD_MEASURED] else "estimated"
    scores = {
        attributes.SCORE: f"per CPU with {count(offered, 'CPU')} busy ({how})",
        attributes.NODE_SCORE: "their total",
        attributes.PEAK_SCORE: f"one idle core; the reference core is {REFERENCE_SCORE}",
    }
    rows = [
        *((name, _figure(values[name]), words) for name, words in scores.items()),
        *((name, _figure(values[name], 0), "") for name in attributes.STOCK.values()),
        (attributes.STATUS, values[attributes.STATUS], f"spread {values[attributes.SPREAD]:.1%}"),
    ]
    return columns(["", ">", ""], rows)


def _figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"
