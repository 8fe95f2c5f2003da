"""`validate` on simulated histories: python -m benchmarks.site_jobs."""

import tempfile
from pathlib import Path

from benchmarks.simulate import each
from benchmarks.tools import table
from corebench.pool import job_ads, validation
from corebench.pool.validation import Verdict
from tests.fakes import long_text
from tests.site_jobs import SPEEDS, history

SITES = 100
WRONG = {**SPEEDS, "Middle": 1.25 * SPEEDS["Middle"]}


def validated(seed, sets, scores):
    with tempfile.NamedTemporaryFile("w") as file:
        print(long_text(history(seed, sets, scores=scores)), file=file, flush=True)
        jobs = job_ads.read(job_ads.Selection([Path(file.name)]), validation.NAMES, validation.columns)
    return validation.validate(jobs)


def main():
    rows = []
    for sets in (3, 15, 60, 200):
        sites = each(validated, [(seed, sets, SPEEDS) for seed in range(SITES)])
        pairs = [
            (model, SPEEDS[model.model] / SPEEDS[site.models[0].model])
            for site in sites
            for model in site.models[1:]
        ]
        told = [(model, true) for model, true in pairs if model.low]
        close = sum(abs(model.speed / true - 1) <= 0.03 for model, true in told) / len(pairs)
        held = sum(model.low <= true <= model.high for model, true in told) / len(told)
        blamed = (Verdict.HIGH, Verdict.LOW)
        false = sum(model.score_verdict in blamed for model, _ in pairs) / len(pairs)
        caught = each(validated, [(seed, sets, WRONG) for seed in range(SITES)])
        caught = sum(any(model.score_verdict in blamed for model in site.models) for site in caught)
        jobs = sum(site.jobs for site in sites) // SITES
        rows.append(
            [
                f"{sets} sets, {jobs:,} jobs",
                f"{close:.0%}",
                f"{held:.0%}",
                f"{false:.1%}",
                f"{caught} of {SITES}",
            ]
        )
    table(
        [
            "History",
            "Speeds within 3 %",
            "Range holds",
            "Right scores blamed",
            "A score 25 % too high is reported",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
