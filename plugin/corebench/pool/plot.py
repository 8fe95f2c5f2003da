"""The pool's scores as a picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from corebench import BadInput, Failure
from corebench.pool.machines import Machine, is_comparable
from corebench.pool.report import UNKNOWN_MODEL, Report, histogram
from corebench.text import plain

SUFFIXES = (".png", ".svg")
MAX_MODELS, BINS = 8, 70


def check_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise BadInput(f"--plot needs a file name that ends in {' or '.join(SUFFIXES)}")


def plot(machines: Sequence[Machine], report: Report, path: Path) -> None:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise Failure("--plot needs matplotlib: install python3-matplotlib, or the `plot` extra") from None
    figure = Figure(figsize=(9, 4.5), dpi=110, constrained_layout=True)
    axes = figure.add_subplot()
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
        # A dollar sign would start a formula, and a leading underscore hide the label.
        labels = [plain(name, 44).replace("$", r"\$").lstrip("_") for name in groups]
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
    for side in ("top", "right"):
        axes.spines[side].set_visible(False)
    try:
        figure.savefig(path)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
