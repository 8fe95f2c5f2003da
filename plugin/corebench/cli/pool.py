"""Report on the pool: capacity, a histogram of scores, a line per CPU model, and the
machines that need a look. Each host counts once, whatever its slots."""

from __future__ import annotations

import argparse
import json
import math
from itertools import groupby
from pathlib import Path

from corebench.cli import options
from corebench.cli.words import columns, count, wrapped
from corebench.condor.adtext import plain
from corebench.pool import plot
from corebench.pool.report import Report, report

BAR_CELLS = 50
SHOWN_PER_KIND, SHOWN_MODELS = 5, 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_machines(parser, "--ads")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the histogram, as .png or .svg")
    options.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    if arguments.plot:
        plot.check_path(arguments.plot)
    machines = options.machines(arguments)
    found = report(machines)
    if arguments.plot:
        plot.plot(machines, found, arguments.plot)
    if arguments.json:
        bins = [
            {**vars(each), "high": each.high if each.high < math.inf else None} for each in found.histogram
        ]
        print(json.dumps({**vars(found), "histogram": bins}, default=vars))
    else:
        _show(found)
    return 0


def _show(found: Report) -> None:
    print(f"{found.machines:,} of {count(found.seen, 'machine')} with a valid score", end="")
    print(f": {found.cpus:,.0f} CPUs, worth {found.capacity:,.0f} reference cores" if found.machines else "")
    if found.machines:
        marks = {
            "Slowest": found.slowest,
            "MinDecile": found.min_decile,
            "median": found.median,
            "fastest": found.fastest,
        }
        print(", ".join(f"{name} {score:.1f}" for name, score in marks.items()), end="\n\n")
        tallest = max(each.machines for each in found.histogram)
        bars = [
            [
                f"{each.low:g}-{each.high:g}",
                f"{each.machines:,}",
                "#" * math.ceil(BAR_CELLS * each.machines / tallest),
            ]
            for each in found.histogram
        ]
        print(columns([">Score", ">Machines", ""], bars), end="\n\n")
        common = {each.model for each in sorted(found.models, key=lambda each: -each.machines)[:SHOWN_MODELS]}
        rows = [
            [plain(each.model, 38), f"{each.machines:,}", f"{each.cpus:,.0f}"]
            + [f"{score:.1f}" for score in (each.slowest, each.median, each.fastest)]
            for each in found.models
            if each.model in common
        ]
        print(columns(["Model", ">Machines", ">CPUs", ">Min", ">Median", ">Max"], rows))
        if len(found.models) > len(rows):
            print(f"and {count(len(found.models) - len(rows), 'rarer model')} (--json lists all)")
    for kind, group in groupby(found.attention, lambda concern: concern.kind):
        concerns = list(group)
        print(f"\n{kind[0].upper()}{kind[1:]}: {count(len(concerns), 'machine')}")
        shown = concerns[:SHOWN_PER_KIND]
        width = max(len(plain(each.machine, 60)) for each in shown)
        for each in shown:
            print(wrapped(plain(each.detail, 200), f"  {plain(each.machine, 60):<{width}}  "))
        if len(concerns) > SHOWN_PER_KIND:
            print(f"  and {len(concerns) - SHOWN_PER_KIND:,} more (--json lists all)")
