"""The pool's scores as a picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from corebench import figure
from corebench.pool.machines import Machine, is_comparable
from corebench.pool.report import UNKNOWN_MODEL, Report, histogram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_MODELS, BINS = 8, 70


def plot(machines: Sequence[Machine], report: Report, path: Path) -> None:
    with figure.saved_as(path) as drawing:
        _draw(machines, report, drawing.add_subplot())


def _draw(machines: Sequence[Machine], report: Report, axes: Axes) -> None:
    from matplotlib.ticker import MaxNLocator

    models = [model for model in report.models if model.method == report.method]
    named = {model.model for model in sorted(models, key=lambda model: -model.machines)[:MAX_MODELS]}
    groups: dict[str, list[float]] = {model.model: [] for model in models if model.model in named}
    for machine in machines:
        if machine.score and is_comparable(machine.method, report.method):
            model = machine.model or UNKNOWN_MODEL
            groups.setdefault(model if model in named else "other models", []).append(machine.score)
    if report.min_decile:
        bins = histogram(sorted(score for group in groups.values() for score in group), BINS)
        edges = [bins[0].low, *(each.high for each in bins if each.high < math.inf)]
        labels = [figure.label(name, 44) for name in groups]
        axes.hist(list(groups.values()), edges, stacked=True, label=labels)
        axes.axvline(
            report.min_decile, color="black", linestyle="--", label=f"MinDecile {report.min_decile:.1f}"
        )
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    title = f"{report.machines:,} machines, {report.cpus:,.0f} CPUs"
    if hidden := sum(report.other_methods.values()):
        title += f"; not drawn: {hidden:,} scored by another method"
    axes.set_title(title, loc="left")
    axes.set_xlabel("CoreBenchScore (per CPU under load; the reference core is 100)")
    axes.set_ylabel("Machines")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
