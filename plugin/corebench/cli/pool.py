"""The command `pool`."""

from __future__ import annotations

import argparse
import json
import math
from itertools import groupby

from corebench import figure, metrics
from corebench.cli import options
from corebench.machine.setup import NOTHING_KNOWN
from corebench.pool import plot
from corebench.pool.report import Bin, Changed, Concern, Model, Report, report
from corebench.text import by_method, columns, count, date, plain, wrapped

BAR_CELLS = 50
SHOWN_PER_KIND, SHOWN_MODELS, SHOWN_CHANGES = 5, 40, 8


def pool_options(parser: argparse.ArgumentParser) -> None:
    options.add_machines(parser, "--ads")
    figure.add_option(parser, "the histogram")
    options.add_formats(parser, prometheus="print metrics in Prometheus' text format")


def pool_command(arguments: argparse.Namespace) -> int:
    """Report on the pool: capacity, a histogram of scores, a line per CPU model, and the
    machines that need a look. Each host counts once, whatever its slots."""
    figure.check_path(arguments.plot)
    machines = options.machines(arguments)
    found = report(machines)
    if arguments.plot:
        plot.plot(machines, found, arguments.plot)
    if arguments.prometheus:
        print(metrics.of_pool(found), end="")
    elif arguments.json:
        bins = [
            {**vars(each), "high": each.high if each.high < math.inf else None} for each in found.histogram
        ]
        print(json.dumps({**vars(found), "histogram": bins}, default=vars))
    else:
        _show(found)
    return 0


def _show(found: Report) -> None:
    print(f"{found.machines:,} of {count(found.seen, 'machine')} with a valid score")
    if found.machines:
        print(f"{found.cpus:,.0f} CPUs, worth {found.capacity:,.0f} reference cores")
        if found.other_methods:
            others = (
                f"They leave out {by_method(found.other_methods)}, whose scores do not compare with these."
            )
            print(wrapped(f"The next line and the histogram are for method {found.method}. {others}"))
        print(f"Slowest {found.slowest:.1f}, MinDecile {found.min_decile:.1f}, ", end="")
        print(f"median {found.median:.1f}, fastest {found.fastest:.1f}")
        _show_histogram(found.histogram)
        _show_models(found.models, mixed=bool(found.other_methods))
    if found.changes:
        _show_changes(found.changes)
    for kind, concerns in groupby(found.attention, lambda concern: concern.kind):
        _show_concerns(kind, list(concerns))


def _show_histogram(bins: list[Bin]) -> None:
    tallest = max(each.machines for each in bins)
    rows = []
    for each in bins:
        bar = "#" * math.ceil(BAR_CELLS * each.machines / tallest)
        rows.append([f"{each.low:g}-{each.high:g}", f"{each.machines:,}", bar])
    print("\n" + columns([">Score", ">Machines", ""], rows))


def _show_models(models: list[Model], mixed: bool) -> None:
    common = set(sorted(models, key=lambda each: -each.machines)[:SHOWN_MODELS])
    rows = [
        [f"{plain(each.model, 30)} ({each.method})" if mixed else plain(each.model, 36)]
        + [f"{each.machines:,}", f"{each.cpus:,.0f}"]
        + [f"{score:.1f}" for score in (each.slowest, each.median, each.fastest)]
        for each in models
        if each in common
    ]
    print("\n" + columns(["Model", ">Machines", ">CPUs", ">Min", ">Median", ">Max"], rows))
    if len(models) > len(rows):
        print(f"and {count(len(models) - len(rows), 'rarer model')} (--json lists all)")


def _show_changes(groups: list[Changed]) -> None:
    print("\nLatest lasting changes in speed:")
    for group in groups[:SHOWN_CHANGES]:
        what = f"{'lost' if group.change < 0 else 'gained'} {100 * abs(group.change):.0f} %"
        why = "for no known reason" if group.reason == NOTHING_KNOWN else f"with {plain(group.reason, 200)}"
        when = " to ".join(dict.fromkeys(date(each) for each in (group.first, group.last) if each))
        print(f"  {count(group.machines, 'machine')} of {plain(group.model, 64)} {what} {why}", end="")
        print(f" ({when})" if when else "")
    if len(groups) > SHOWN_CHANGES:
        print(f"  and {count(len(groups) - SHOWN_CHANGES, 'smaller group')} (--json lists all)")


def _show_concerns(kind: str, concerns: list[Concern]) -> None:
    print(f"\n{kind[0].upper()}{kind[1:]}: {count(len(concerns), 'machine')}")
    shown = [(plain(each.machine, 60), plain(each.detail, 200)) for each in concerns[:SHOWN_PER_KIND]]
    width = max(len(machine) for machine, _ in shown)
    for machine, detail in shown:
        print(wrapped(detail, f"  {machine:<{width}}  "))
    if len(concerns) > len(shown):
        print(f"  and {len(concerns) - len(shown):,} more (--json lists all)")
