"""Import an official HEPScore23 result for this machine, or show the imported one.
It is published, as HEPSPEC and ApelSpecs, only with
COREBENCH_PUBLISH_HEPSCORE = true, and never over the site's own values."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from corebench import BadInput, Failure
from corebench.cli import options
from corebench.history import hepscore
from corebench.history.local import read_local
from corebench.machine.files import HOST
from corebench.machine.node import identity
from corebench.machine.topology import read_topology


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "report", nargs="?", type=Path, metavar="REPORT", help="hep-benchmark-suite's bmkrun_report.json"
    )
    options.add_state_dir(parser)
    options.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    report = _read(arguments.report) if arguments.report else None
    directory = options.state_dir(arguments)
    if report:
        local = read_local(HOST, directory)
        peak = local.scores.peak.score if local.scores and not local.scores.provisional else None
        hepscore.save(directory, hepscore.Imported(report.score, report.cpus, identity(local.node), peak))
    imported = hepscore.load(directory)
    if imported is None:
        raise Failure(f"no HEPScore23 result is imported in {directory}")
    if arguments.json:
        print(json.dumps({"score": imported.score, "cpus": imported.cpus, "per_cpu": imported.per_cpu}))
    else:
        print(f"HEPScore23 {imported.score:g} on {imported.cpus} CPUs: {imported.per_cpu:.2f} per CPU.")
        print("The daemon publishes it while COREBENCH_PUBLISH_HEPSCORE is true.")
    return 0


def _read(path: Path) -> hepscore.Report:
    try:
        with open(path, "rb") as file:
            report = hepscore.parse_report(file.read(hepscore.MAX_BYTES + 1))
        hepscore.check(report, read_topology(HOST))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (BadInput, Failure) as error:
        raise type(error)(f"{path} is refused: {error}") from None
    return report
