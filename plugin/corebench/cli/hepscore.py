"""The command `hepscore`."""

from __future__ import annotations

import argparse
import contextlib
import json
from pathlib import Path

from corebench import Failure, hepscore
from corebench.cli import options
from corebench.condor import startd
from corebench.condor.attributes import APEL_SPECS, literal
from corebench.condor.config import read_config
from corebench.machine.node import identity
from corebench.machine.sysfs import HOST
from corebench.machine.topology import read_topology
from corebench.state.status import read_state
from corebench.text import count, wrapped


def hepscore_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "report", nargs="?", type=Path, metavar="REPORT", help="hep-benchmark-suite's bmkrun_report.json"
    )
    options.add_state_dir(parser)
    options.add_json(parser)


def hepscore_command(arguments: argparse.Namespace) -> int:
    """Import an official HEPScore23 result for this machine, or show the imported one:
    what is published, what is withheld and why, and what a full node accounts for.
    It is published, as HEPSPEC and ApelSpecs, only with
    COREBENCH_PUBLISH_HEPSCORE = true, and never over the site's own values."""
    report = hepscore.read_report(arguments.report, read_topology(HOST)) if arguments.report else None
    config = read_config()
    path = arguments.state_dir or config.knobs.state_dir
    state = read_state(HOST, path)
    hardware = identity(state.node)
    if report:
        peak = state.scores.peak.score if state.scores and not state.scores.provisional else None
        hepscore.save(path, hepscore.Imported(report.score, report.cpus, hardware, peak))
    imported, slots = hepscore.load(path), None
    if imported is None:
        raise Failure(f"no HEPScore23 result is imported in {path}")
    with contextlib.suppress(Failure):
        slots = startd.query_slots(config)
    offered = (slots and slots.cpus) or (state.offered if state.daemon else config.num_cpus) or state.offered
    found = hepscore.accounting(imported, state.node, hardware, offered, config.knobs.publish_hepscore)
    wanted, withheld = found.decide(startd.sites_own(config, slots))
    published = {name: value for name, value in wanted.items() if slots and name in slots.imported}
    pending = {name: value for name, value in wanted.items() if name not in published}
    full_node = round(found.per_cpu * offered, 1) if APEL_SPECS in wanted else None
    if arguments.json:
        figures = {
            "score": imported.score,
            "cpus": imported.cpus,
            "offered": offered,
            "per_cpu": found.per_cpu,
        }
        names = {"published": published, "pending": pending, "withheld": withheld}
        print(json.dumps({**figures, "full_node": full_node, **names}))
        return 0
    print(f"HEPScore23 {imported.score:g} on {imported.cpus} CPUs: {found.per_cpu:g} per CPU offered.")
    wait = "within a minute" if state.daemon and slots else "once the daemon runs under a startd that answers"
    rows = [("Published:", f"{name} = {literal(value)}") for name, value in published.items()]
    rows += [("Not yet:", f"{name} = {literal(value)} follows {wait}.") for name, value in pending.items()]
    rows += [("Withheld:", f"{name}, as {why}.") for name, why in withheld.items()]
    for label, text in rows:
        print(wrapped(text, f"{label:<11}"))
    if full_node is None:
        print("Jobs on this node are not accounted by this result.")
    else:
        print(f"With its {count(offered, 'CPU')} in use, this node accounts for {full_node:g} HEPScore23.")
    return 0
