"""The command `validate`."""

from __future__ import annotations

import argparse
import json
from functools import partial
from typing import TYPE_CHECKING

from corebench import __version__
from corebench.cli import job_options, options
from corebench.text import columns, count, short_model, wrapped

if TYPE_CHECKING:
    from corebench.pool.validation import Model, Validation


def validate_options(parser: argparse.ArgumentParser) -> None:
    job_options.add_source(parser)
    job_options.add_filters(parser)
    options.add_json(parser)


def validate_command(arguments: argparse.Namespace) -> int:
    """Check the score against this site's own jobs. From the schedd's history, compare
    like jobs that ran on different CPU models, and show how fast they really ran beside
    what CoreBenchScore and KFlops predicted. The output names no user and no host.
    Exit status 1 if the score is shown to be wrong for a model."""
    selection = job_options.selection(arguments, queue=False, history=True)
    from corebench.pool import job_ads, validation

    jobs = job_options.read(partial(job_ads.read, selection, validation.NAMES, validation.columns))
    found = validation.validate(jobs)
    wrong = [
        each
        for each in found.models
        if each.score_verdict in (validation.Verdict.HIGH, validation.Verdict.LOW)
    ]
    if arguments.json:
        print(json.dumps({"version": __version__, **vars(found)}, default=vars))
    else:
        _show(found, wrong, validation.TOLERANCE)
    return int(bool(wrong))


def _show(found: Validation, wrong: list[Model], tolerance: float) -> None:
    print(f"Compared {found.compared:,} of {count(found.jobs, 'job')}, in {count(found.sets, 'set')}.")
    for why, number in found.left_out.items():
        print(f"Left out: {count(number, 'job')} that {why}.")
    if not found.compared:
        needs = (
            "That needs jobs of one cluster or batch that finished on different CPU models, after the access "
            "point got the snippet from `condor_corebench config --schedd`."
        )
        print("", wrapped(f"The data cannot tell how good the score is. {needs}"), sep="\n")
        return
    headers = ["Model", ">Jobs", ">Real", ">Range", ">Score", ">KFlops", "The score is"]
    print("", columns(headers, list(map(_row, found.models))), "", sep="\n")
    reference, *others = found.models
    about = (
        f"Speeds are relative to the first model. Real is how fast the jobs ran, and the true figure lies in "
        f"the range in 19 cases of 20. Score (method {found.method or 'unknown'}) and KFlops are the "
        f"predictions. Right means within {tolerance:.0%}."
    )
    print(wrapped(about))
    if found.sets == 1:
        print(wrapped("All this rests on one set of jobs, so it holds only for that program."))
    if unsure := sum(each.score_verdict.name == "UNKNOWN" for each in others):
        print(wrapped(f"For {count(unsure, 'model')} the data cannot tell. More jobs, or more alike, may."))
    if len(wrong) == len(others) > 1 and len({each.score_verdict for each in wrong}) == 1:
        print(wrapped(f"All err in one direction, so the wrong score is probably that of {reference.model}."))


def _row(model: Model) -> list[str]:
    def ratio(value: float | None) -> str:
        return "?" if value is None else f"{value:.2f}"

    span = (
        ""
        if model.score_verdict.name == "REFERENCE"
        else f"{ratio(model.low)}-{ratio(model.high)}"
        if model.high
        else "?"
    )
    figures = ratio(model.speed), span, ratio(model.by_score), ratio(model.by_kflops)
    return [short_model(model.model, 26), f"{model.jobs:,}", *figures, model.score_verdict.value]
