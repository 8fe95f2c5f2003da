"""From a finished job, estimate its run time on the pool's slowest, tenth-percentile,
median and fastest machine, and a MaxRuntime to ask for. Only time on CPU is scaled."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterator

from corebench import BadInput, Failure
from corebench.cli import options
from corebench.cli.words import by_method, clock, columns, wrapped
from corebench.condor.attributes import METHOD_ID
from corebench.pool import jobs, runtime


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="its id, such as 12.0; 12 means 12.0")
    options.add_job_ads(parser)
    options.add_machines(parser, "--machines")
    options.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    match = re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9})?)?", arguments.job.strip())
    if not match:
        raise BadInput(f"{arguments.job[:40]!r} is not a job id such as 12.0")
    cluster, process = int(match[1]), int(match[2] or 0)
    job = f"{cluster}.{process}"
    row = next(_rows(arguments, cluster, process), None)
    if row is None:
        raise Failure(f"job {job} is not in {arguments.ads or 'the queue or the history'}")
    trial = runtime.trial_of(job, row)
    found = runtime.estimate(trial, options.machines(arguments))
    if arguments.json:
        print(json.dumps({"id": job, **vars(trial), **vars(found)}))
    else:
        _show(job, trial, found)
    return 0


def _show(job: str, trial: runtime.Trial, found: runtime.Estimate) -> None:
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
    print(wrapped(f"That is {clock(found.max_runtime_s)}: {span}, plus {runtime.MARGIN - 1:.0%}."))


def _rows(arguments: argparse.Namespace, cluster: int, process: int) -> Iterator[jobs.Row]:
    if arguments.ads:
        rows = jobs.from_file(arguments.ads, ["int(ClusterId)", "int(ProcId ?: 0)", *runtime.COLUMNS], None)
        yield from (row[2:] for row in rows if row[:2] == [cluster, process])
    else:
        for tool in (jobs.QUEUE, jobs.HISTORY):
            yield from jobs.from_tool([*tool, f"{cluster}.{process}"], runtime.COLUMNS, None, 1)
