"""The command `estimate`."""

from __future__ import annotations

import argparse
import json
from functools import partial
from typing import TYPE_CHECKING

from corebench import BadInput, Failure
from corebench.cli import job_options, options
from corebench.condor.ads import JOB_ID
from corebench.condor.attributes import METHOD_ID
from corebench.text import clock, columns, count, wrapped

if TYPE_CHECKING:
    from corebench.pool.estimate import Estimate


def estimate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help="its id, such as 12.0; 12 is the whole cluster"
    )
    job_options.add_source(parser, pool=False)
    options.add_machines(parser, "--machines")
    options.add_json(parser)


def estimate_command(arguments: argparse.Namespace) -> int:
    """From finished jobs, estimate the run time on the pool's slowest, tenth-percentile,
    median and fastest machine, and a limit to ask for. Only time on CPU is scaled.
    No limit is given unless it is safe."""
    named, texts = {}, list(arguments.jobs)
    for paths in filter(None, (arguments.ads, arguments.slots)):  # as in: --ads FILE 12.0
        while len(paths) > 1 and JOB_ID.fullmatch(str(paths[-1])) and not paths[-1].exists():
            texts.append(str(paths.pop()))
    if not texts:
        raise BadInput("name a finished job, such as 12.0, or a cluster, such as 12")
    for text in texts:
        if not (match := JOB_ID.fullmatch(text.strip())):
            raise BadInput(f"{text[:40]!r} is not a job id such as 12.0, or a cluster such as 12")
        named[int(match[1]), int(match[2]) if match[2] else None] = text.strip()
    # Alone, --pool names the collector with the machines, and the schedd stays the local one.
    others: dict[str, object] = {} if arguments.name else {"remote": ()}
    if not arguments.ads and all(proc is not None for _, proc in named):
        others["limit"] = len(named)  # no need to read on
    selection = job_options.selection(arguments, queue=True, history=True, ids=tuple(named), **others)
    from corebench.pool import estimate, job_ads

    jobs = job_options.read(partial(job_ads.read, selection, estimate.NAMES, estimate.columns))
    found_ids = set(zip(jobs["cluster"].tolist(), jobs["proc"].tolist())) if len(jobs) else set()
    found_ids |= {(cluster, None) for cluster, _ in found_ids}
    for job, text in named.items():
        if job not in found_ids:
            where = ", ".join(map(str, arguments.ads or ["the queue or the history"]))
            raise Failure(f"job {text} is not in {where}")
    found = estimate.estimate(*estimate.trials_of(jobs), options.machines(arguments, with_kinds=True))
    if arguments.json:
        document = {**vars(found.trial), **vars(found), "allowed_execute_duration": found.max_runtime_s}
        del document["trial"]
        print(json.dumps(document))
    else:
        _show(found, estimate.MARGIN)
    return 0


def _show(found: Estimate, margin: float) -> None:
    trial = found.trial
    if found.trials > 1:
        shortest, median, longest = map(clock, found.spread_s.values())
        spread = (
            f"would take from {shortest} to {longest} on the median machine, and half of them up to {median}"
        )
        print(wrapped(f"These {count(found.trials, 'job')} {spread}. The times below are for the longest."))
    times = f"{clock(trial.wall_s)}, {clock(trial.on_cpu_s)} of it on CPU"
    print(f"Job {trial.id} ran for {times}, at a score of {trial.score:.1f}.")
    rows = [
        [name.replace("_", " "), f"{score:.1f}", clock(found.run_times_s[name])]
        for name, score in found.scores.items()
    ]
    print("", columns(["Machine", ">Score", ">Run time"], rows), "", sep="\n")
    for caution in found.cautions:
        print(wrapped(caution, "Caution: "))
    if found.max_runtime_s is None:
        print(*(wrapped(reason, "No limit is safe: ") for reason in found.withheld), sep="\n")
        if found.other_methods:
            print(wrapped("For a limit, give this to --constraint, and add it to the job's requirements:"))
            print(f'    {METHOD_ID} == "{trial.method}"')
        return
    print(f"allowed_execute_duration = {found.max_runtime_s}\n+MaxRuntime = {found.max_runtime_s}")
    span = f"from that machine's best ({trial.peak_score:.1f}) to the pool's worst ({found.slowest_kind:.1f})"
    use = "HTCondor holds a job at the first limit. The second works only at sites that have a policy for it"
    print(wrapped(f"That is {clock(found.max_runtime_s)}: {span}, plus {margin - 1:.0%}. {use}."))
