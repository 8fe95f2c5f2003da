"""The command `pool`."""

from __future__ import annotations

import argparse
import gc
import json
import math
from itertools import groupby
from pathlib import Path

from corebench import BadInput, figure, hepscore, metrics
from corebench.cli import options
from corebench.machine.setup import NOTHING_KNOWN
from corebench.pool import plot
from corebench.pool.concerns import HEADINGS, Concern
from corebench.pool.report import HOST_FIELDS, Bin, Changed, Model, Report, Unscored, host_rows, report
from corebench.pool.site_score import SiteScore, site_score
from corebench.text import by_method, columns, count, date, plain, short_model, wrapped, write_csv

BAR_CELLS = 50
SHOWN_PER_KIND, SHOWN_MODELS, SHOWN_CHANGES = 5, 40, 8


def pool_options(parser: argparse.ArgumentParser) -> None:
    options.add_machines(parser, "--ads")
    figure.add_option(parser, "the histogram")
    parser.add_argument(
        "--check",
        action="store_true",
        help="show only the machines that need a look, and exit with 1 if there are any",
    )
    parser.add_argument(
        "--hepscore",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="add up the site's HEPScore23 from these official reports, one for each CPU model",
    )
    options.add_formats(
        parser, csv="print one row for each machine", prometheus="print metrics in Prometheus' text format"
    )


def pool_command(arguments: argparse.Namespace) -> int:
    """Report on the pool: capacity, a histogram of scores, a line per CPU model, and the
    machines that need a look. Each host counts once, whatever its slots. Machines
    without our daemon are shown by HTCondor's own figures."""
    figure.check_path(arguments.plot)
    if arguments.hepscore and (arguments.csv or arguments.prometheus):
        raise BadInput("--hepscore goes only with the plain report, or with --json")
    reports = {path: hepscore.read_report(path) for path in arguments.hepscore or ()}
    gc.disable()  # a large pool is many small objects, and none is garbage
    machines = options.machines(arguments)
    found, site = report(machines), site_score(machines, reports) if reports else None
    if arguments.plot:
        plot.plot(machines, found, arguments.plot)
    if arguments.prometheus:
        print(metrics.of_pool(found), end="")
    elif arguments.json:
        bins = [
            {**vars(each), "high": each.high if each.high < math.inf else None} for each in found.histogram
        ]
        more = {"histogram": bins, "hosts": list(host_rows(machines)), **({"hepscore": site} if site else {})}
        print(json.dumps({**vars(found), **more}, default=vars))
    elif arguments.csv:
        rows = ({**row, "concerns": "; ".join(row["concerns"])} for row in host_rows(machines))  # type: ignore[arg-type]
        write_csv([*HOST_FIELDS, "startds", "concerns"], rows)
    else:
        if not arguments.check or not machines:
            _show(found)
        for kind, concerns in groupby(found.attention, lambda concern: concern.kind):
            _show_concerns(kind, list(concerns))
        if site:
            _show_site_score(site)
    return int(arguments.check and bool(found.attention or not machines))


def _show(found: Report) -> None:
    provisional = f", of which {found.provisional:,} provisional" if found.provisional else ""
    print(f"{found.machines:,} of {count(found.seen, 'machine')} with a valid score{provisional}")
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
    if found.unscored:
        _show_unscored(found.unscored)
    if found.changes:
        _show_changes(found.changes)


def _show_unscored(models: list[Unscored]) -> None:
    machines, cpus = sum(each.machines for each in models), sum(each.cpus for each in models)
    print(f"\nWithout a score: {count(machines, 'machine')}, {cpus:,.0f} CPUs. HTCondor's own medians:")
    rows = [
        [short_model(each.model, 27), f"{each.machines:,}", f"{each.cpus:,.0f}"]
        + ["?" if figure is None else f"{figure:,.0f}" for figure in (each.kflops, each.mips)]
        + [f"{each.invalid:,}", f"{each.missing:,}"]
        for each in models[:SHOWN_MODELS]
    ]
    print(columns(["Model", ">Hosts", ">CPUs", ">KFlops", ">Mips", ">Invalid", ">Missing"], rows))
    if len(models) > len(rows):
        print(f"and {count(len(models) - len(rows), 'rarer model')} (--json lists all)")


def _show_site_score(site: SiteScore) -> None:
    rows = [
        [short_model(part.model, 36), f"{part.machines:,}", f"{part.cpus:,.0f}"]
        + (
            [f"{part.hepscore23:,.0f}", f"{part.hepscore23 / (part.cpus or 1):.2f}"]
            if part.report
            else ["no report", ""]
        )
        for part in site.parts[:SHOWN_MODELS]
    ]
    print("\n" + columns(["Model", ">Machines", ">CPUs", ">HEPScore23", ">Per CPU"], rows))
    if site.per_cpu:
        each = f"{site.per_cpu:.2f} for each of the {site.covered_cpus:,.0f} offered CPUs that they cover"
        print(wrapped(f"HEPScore23 by the official reports: {site.total:,.0f} in all, and {each}."))
    print(f"No report covers {site.uncovered_cpus:,.0f} CPUs, which is {site.uncovered_share:.1%} of all.")
    for path in site.unused_reports:
        print(wrapped(f"{path} is not used: no machine has its model in its state of SMT."))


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
        [f"{short_model(each.model, 30)} ({each.method})" if mixed else short_model(each.model, 36)]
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
    print(f"\n{HEADINGS.get(kind, kind[0].upper() + kind[1:])}: {count(len(concerns), 'machine')}")
    shown = [(plain(each.machine, 60), plain(each.detail, 200)) for each in concerns[:SHOWN_PER_KIND]]
    width = max(len(machine) for machine, _ in shown)
    for machine, detail in shown:
        print(wrapped(detail, f"  {machine:<{width}}  "))
    if len(concerns) > len(shown):
        print(f"  and {len(concerns) - len(shown):,} more (--json lists all)")
