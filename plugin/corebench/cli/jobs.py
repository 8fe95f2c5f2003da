"""The commands about jobs: `jobs` and `estimate`."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from corebench import BadInput, Failure
from corebench.cli import options
from corebench.condor.attributes import METHOD_ID
from corebench.pool import estimate, jobs
from corebench.pool.jobs import COLUMNS, Total, Usage, usage_of
from corebench.text import by_method, clock, columns, plain, wrapped

LINE = "{:<12} {:<14} {:<9} {:>4} {:>7} {:>9} {:>9} {:>9}\n"
FIGURES = ("Eff%", "CPU-h", "Wasted-h", "Normal-h")


def jobs_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--history", action="store_true", help="read the history instead of the queue")
    options.add_job_ads(source)
    parser.add_argument("--constraint", metavar="EXPR", help="only jobs for which this is true")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="only the first N; the history starts with the newest"
    )
    parser.add_argument("--summary", action="store_true", help="only the lines per owner")
    options.add_json(parser)


def jobs_command(arguments: argparse.Namespace) -> int:
    """CPU efficiency per job and per owner: CPU time over provisioned CPUs times wall
    time. Also the CPU-hours wasted, and CPU-hours normalised to the reference core.
    Reads the queue unless told otherwise; ? is unknown."""
    owners: defaultdict[str, Total] = defaultdict(Total)
    # Held on disk until the end: memory stays flat, and an error leaves no half report.
    with tempfile.SpooledTemporaryFile(1 << 20, "w+", encoding="utf-8") as listing:
        usages = map(usage_of, _rows(arguments))
        while batch := list(islice(usages, 500)):
            if arguments.json and not arguments.summary:
                items = json.dumps([usage._asdict() for usage in batch])[1:-1]
                listing.write(f", {items}" if owners else items)
            elif not arguments.summary:
                listing.write("".join(map(_line, batch)))
            for usage in batch:
                owners[usage.owner].add(usage)
        listing.seek(0)
        if arguments.json:
            totals = [
                {"owner": name, **vars(total), "efficiency": total.efficiency}
                for name, total in sorted(owners.items())
            ]
            print(f'{{"owners": {json.dumps(totals)}', end="" if arguments.summary else ', "jobs": [')
            shutil.copyfileobj(listing, sys.stdout)
            print("}" if arguments.summary else "]}")
        elif not owners:
            print("No jobs.")
        else:
            if not arguments.summary:
                print(LINE.format("ID", "Owner", "State", "CPUs", *FIGURES), end="")
                shutil.copyfileobj(listing, sys.stdout)
                print()
            _show_owners(owners)
    return 0


def _rows(arguments: argparse.Namespace) -> Iterator[jobs.Row]:
    if arguments.limit is not None and not 0 < arguments.limit < 2**31:
        raise BadInput("--limit needs a positive number")
    if arguments.ads:
        return islice(jobs.from_file(arguments.ads, COLUMNS, arguments.constraint), arguments.limit)
    tool = jobs.HISTORY if arguments.history else jobs.QUEUE
    return jobs.from_tool(tool, COLUMNS, arguments.constraint, arguments.limit)


def _line(usage: Usage) -> str:
    cpus = "?" if usage.cpus is None else f"{usage.cpus:g}"
    return LINE.format(usage.id, _name(usage.owner), usage.state, cpus, *_figures(usage))


@lru_cache(4096)
def _name(owner: str) -> str:
    return plain(owner, 32)


def _figures(of: Usage | Total) -> list[str]:
    if of.efficiency is None:
        return ["?"] * len(FIGURES)
    normalised = "?" if of.normalised_hours is None else f"{of.normalised_hours:.2f}"
    return [f"{100 * of.efficiency:.1f}", f"{of.cpu_hours:.2f}", f"{of.wasted_hours:.2f}", normalised]


def _show_owners(owners: Mapping[str, Total]) -> None:
    ordered = sorted(owners.items(), key=lambda item: (-item[1].wasted_hours, item[0]))
    rows = [
        [_name(name), f"{total.jobs:,}", f"{total.unknown:,}", *_figures(total)] for name, total in ordered
    ]
    print(columns(["Owner", ">Jobs", ">Unknown", *(f">{name}" for name in FIGURES)], rows))
    if (left_out := sum(total.unnormalised_hours for total in owners.values())) >= 0.005:
        print(f"Normal-h leaves out {left_out:,.2f} CPU-hours whose machine's score is not on record.")


def estimate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="its id, such as 12.0; 12 means 12.0")
    options.add_job_ads(parser)
    options.add_machines(parser, "--machines")
    options.add_json(parser)


def estimate_command(arguments: argparse.Namespace) -> int:
    """From a finished job, estimate its run time on the pool's slowest, tenth-percentile,
    median and fastest machine, and a MaxRuntime to ask for. Only time on CPU is scaled."""
    match = re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9})?)?", arguments.job.strip())
    if not match:
        raise BadInput(f"{arguments.job[:40]!r} is not a job id such as 12.0")
    cluster, process = int(match[1]), int(match[2] or 0)
    job = f"{cluster}.{process}"
    row = next(_trial_rows(arguments, cluster, process), None)
    if row is None:
        raise Failure(f"job {job} is not in {arguments.ads or 'the queue or the history'}")
    trial = estimate.trial_of(job, row)
    found = estimate.estimate(trial, options.machines(arguments))
    if arguments.json:
        print(json.dumps({"id": job, **vars(trial), **vars(found)}))
    else:
        _show_estimate(job, trial, found)
    return 0


def _show_estimate(job: str, trial: estimate.Trial, found: estimate.Estimate) -> None:
    times = f"{clock(trial.wall_s)}, {clock(trial.on_cpu_s)} of it on CPU"
    print(f"Job {job} ran for {times}, at a score of {trial.score:.1f}.")
    if not trial.succeeded:
        print("It ended in an error, so a full run may take longer.")
    rows = [
        [name.replace("_", " "), f"{score:.1f}", clock(found.run_times_s[name])]
        for name, score in found.scores.items()
    ]
    print("", columns(["Machine", ">Score", ">Run time"], rows), "", sep="\n")
    if found.max_runtime_s is None:
        why = f"These times leave out {by_method(found.other_methods)}, whose scores do not compare"
        print(wrapped(f"{why} with the job's. They may be slower, so no MaxRuntime is safe."))
        print(wrapped("For a limit, give this to --constraint, and add it to the job's requirements:"))
        print(f'    {METHOD_ID} == "{trial.method}"')
        return
    span = f"from that machine's best ({trial.peak_score:.1f}) to the pool's worst ({found.slowest_kind:.1f})"
    print(f"+MaxRuntime = {found.max_runtime_s}")
    print(wrapped(f"That is {clock(found.max_runtime_s)}: {span}, plus {estimate.MARGIN - 1:.0%}."))


def _trial_rows(arguments: argparse.Namespace, cluster: int, process: int) -> Iterator[jobs.Row]:
    if arguments.ads:
        rows = jobs.from_file(arguments.ads, ["int(ClusterId)", "int(ProcId ?: 0)", *estimate.COLUMNS], None)
        yield from (row[2:] for row in rows if row[:2] == [cluster, process])
    else:
        for tool in (jobs.QUEUE, jobs.HISTORY):
            yield from jobs.from_tool([*tool, f"{cluster}.{process}"], estimate.COLUMNS, None, 1)
