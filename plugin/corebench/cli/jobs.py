"""The command `jobs`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from corebench import BadInput
from corebench.cli import job_options, options
from corebench.condor.efficiency import Unknown
from corebench.text import columns, count, plain, wrapped, write_csv

if TYPE_CHECKING:
    from corebench.pool.job_ads import Jobs
    from corebench.pool.jobs import Total

FIGURES = ("Eff%", "CPU-h", "Wasted-h", "Normal-h")
BATCH = 5000
WHY = [None, *(why.value[0] for why in Unknown)]


def jobs_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("user", nargs="?", metavar="USER", help="only this owner's jobs")
    parser.add_argument("--history", action="store_true", help="read the history instead of the queue")
    job_options.add_source(parser)
    job_options.add_filters(parser)
    parser.add_argument(
        "--limit", type=int, metavar="N", help="only the first N; the history starts with the newest"
    )
    parser.add_argument("--summary", action="store_true", help="only the lines per owner")
    parser.add_argument(
        "--by",
        type=str.lower,
        choices=("owner", "group", "batch", "model"),
        metavar="owner|group|batch|model",
        help="one line for each owner, accounting group, batch or CPU model",
    )
    options.add_formats(parser, csv="print a row for each job, or for each line of --by or --summary")


def jobs_command(arguments: argparse.Namespace) -> int:
    """CPU efficiency per job and per owner: CPU time over provisioned CPUs times wall
    time. Also the CPU-hours wasted, and CPU-hours normalised to the reference core.
    Reads the queue, and with --since or --until the history too; ? is unknown."""
    if arguments.limit is not None and not 0 < arguments.limit < 2**31:
        raise BadInput("--limit needs a positive number")
    if arguments.history and arguments.ads:
        raise BadInput("--ads reads files, so it does not go with --history")
    *others, last = arguments.ads or [None]
    if others and not arguments.user and last.name.isidentifier() and not last.exists():
        raise BadInput(f"there is no file {last}; if that is a user, name it before --ads")
    dated = bool(arguments.since or arguments.until)
    selection = job_options.selection(
        arguments,
        queue=not arguments.history,
        history=arguments.history or dated,
        user=arguments.user,
        limit=arguments.limit,
    )
    from corebench.pool import jobs

    found = job_options.read(partial(jobs.read, selection, arguments.by))
    totals = jobs.totals(found, "by" if arguments.by else "owner")
    unknown, listed = jobs.unknown_counts(found), not (arguments.summary or arguments.by)
    if arguments.json:
        owners = jobs.totals(found, "owner") if arguments.by else totals
        document: dict[str, object] = {"owners": [_total_row(total, "owner") for total in owners]}
        document |= {"groups": list(map(vars, totals))} if arguments.by else {}
        document |= {"unknown": {why.value[0]: number for why, number in unknown.items()}} if unknown else {}
        _print_json(document, None if arguments.summary else found)
    elif arguments.csv and listed:
        names = ["id", "owner", "state", "cpus", "efficiency", *jobs.HOURS, "unknown_because"]
        write_csv(names, (row for batch in _job_rows(found) for row in batch))
    elif arguments.csv:
        key = arguments.by or "owner"
        write_csv(
            [key, "jobs", "unknown", "efficiency", *jobs.HOURS], (_total_row(each, key) for each in totals)
        )
    elif not totals:
        print("No jobs.")
    else:
        if listed:
            _show_jobs(found)
        _show_totals(totals, (arguments.by or "owner").title())
        for why, number in unknown.items():
            print(wrapped(f"{count(number, 'job')} {why.value[1]}.", "Unknown: "))
    return 0


def _total_row(total: Total, key: str) -> dict[str, object]:
    return {key if name == "name" else name: value for name, value in vars(total).items()}


def _batches(found: Jobs) -> Iterator[tuple[slice, list[str], list[str], list[str], dict[str, Any]]]:
    from corebench.pool.job_ads import STATES
    from corebench.pool.jobs import figures

    for start in range(0, len(found), BATCH):
        rows = slice(start, start + BATCH)
        states = list(map({**STATES, 0: "unknown"}.__getitem__, found["status"][rows].tolist()))
        yield rows, found.ids(rows), found.words("owner", rows), states, figures(found, rows)


def _job_rows(found: Jobs) -> Iterator[list[dict[str, object]]]:
    for rows, ids, owners, states, figures in _batches(found):
        cells = {"id": ids, "owner": [owner or "?" for owner in owners], "state": states}
        for name, column in figures.items():
            known = column.astype(object)
            known[column != column] = None
            cells[name] = known.tolist()
        cells["unknown_because"] = list(map(WHY.__getitem__, found["unknown"][rows].tolist()))  # type: ignore[arg-type]
        yield [dict(zip(cells, row)) for row in zip(*cells.values())]


def _print_json(document: dict[str, object], found: Jobs | None) -> None:
    """The jobs are written batch by batch, as all at once would take a gigabyte for a million."""
    if found is None:
        print(json.dumps(document))
        return
    print(json.dumps(document)[:-1], end=', "jobs": [')
    for number, batch in enumerate(_job_rows(found)):
        print(", " * bool(number) + json.dumps(batch)[1:-1], end="")
    print("]}")


def _show_jobs(found: Jobs) -> None:
    print(
        f"{'ID':<12} {'Owner':<14} {'State':<9} CPUs {FIGURES[0]:>7}", *(f"{name:>9}" for name in FIGURES[1:])
    )
    for _, ids, owners, states, figures in _batches(found):
        numbers = [figures["cpus"], 100 * figures["efficiency"]]
        numbers += [figures[name] for name in ("cpu_hours", "wasted_hours", "normalised_hours")]
        tails = "".join(
            map("%4g %7.1f %9.2f %9.2f %9.2f\n".__mod__, zip(*(each.tolist() for each in numbers)))
        )
        cells = zip(ids, map(_name, owners), states, tails.replace("nan", "  ?").splitlines())
        sys.stdout.write("".join(map("%-12s %-14s %-9s %s\n".__mod__, cells)))
    print()


@lru_cache(4096)
def _name(text: str) -> str:
    return plain(text, 32) or "?"


def _show_totals(totals: Sequence[Total], title: str) -> None:
    def figures(of: Total) -> list[str]:
        if of.efficiency is None:
            return ["?"] * len(FIGURES)
        normalised = "?" if of.normalised_hours is None else f"{of.normalised_hours:.2f}"
        return [f"{100 * of.efficiency:.1f}", f"{of.cpu_hours:.2f}", f"{of.wasted_hours:.2f}", normalised]

    ordered = sorted(totals, key=lambda total: -total.wasted_hours)
    rows = [[plain(each.name, 48), f"{each.jobs:,}", f"{each.unknown:,}", *figures(each)] for each in ordered]
    print(columns([title, ">Jobs", ">Unknown", *(f">{name}" for name in FIGURES)], rows))
    if (left_out := sum(total.unnormalised_hours for total in totals)) >= 0.005:
        print(f"Normal-h leaves out {left_out:,.2f} CPU-hours whose machine's score is not on record.")
