"""Show this node's stored results per core, their age and coverage, and what the
daemon is waiting for. Exit status 1 if it is not running or is failing, or the
node is unhealthy."""

from __future__ import annotations

import argparse
import json
import time

from corebench.cli import options
from corebench.cli.cores import describe_cores
from corebench.cli.words import count, duration, wrapped
from corebench.condor import attributes
from corebench.condor.attributes import Status
from corebench.history.contact import Notice
from corebench.history.local import read_local
from corebench.history.results import latest_by_core
from corebench.machine.files import HOST


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)
    options.add_json(parser)


def main(arguments: argparse.Namespace) -> int:
    directory = options.state_dir(arguments)
    local = read_local(HOST, directory)
    status, ailment = local.status, local.ailment
    values = attributes.build(local.node, local.scores, status, ailment).values
    cores = describe_cores(local.loaded.history, local.node, local.offered, {})
    latest = latest_by_core(local.loaded.history, local.node.topology)
    times = [result.stamp.time for core, result in latest.items() if local.node.usable.intersection(core)]
    earlier = {method: len(each.results) for method, each in local.loaded.history.earlier.items()}
    if arguments.json:
        details = {
            attributes.REPLACED: local.daemon and local.daemon.replaced,
            "running": local.daemon is not None,
            "waiting_for": local.daemon and local.daemon.waiting_for,
            "next_round": local.daemon and local.daemon.next_round,
            "coverage": len(times) / max(1, len(cores)),
            "state_dir": str(directory),
            "state_problem": local.loaded.problem,
            "earlier_results": earlier,
            "cores": list(map(vars, cores)),
        }
        print(json.dumps({**values, **details}))
    else:
        from corebench.cli import display

        display.show_node(local.node, cores, values, local.offered, ages=True)
        rows = {
            "Daemon": _doing(local.daemon),
            "Coverage": f"{len(times)} of {count(len(cores), 'core')}{_ages(times)}",
            "Health": ailment or "no finding",
            "Replaces": local.daemon.replaced if local.daemon else "",
            "State": local.loaded.problem or str(directory),
            "Earlier": "; ".join(
                f"{count(number, 'result')} of method {method}, kept but not used"
                for method, number in earlier.items()
            ),
        }
        print("", *(wrapped(text, f"{label:<10}") for label, text in rows.items() if text), sep="\n")
    return int(status in (Status.STALE, Status.FAILED) or bool(ailment))


def _doing(daemon: Notice | None) -> str:
    if daemon is None:
        return "not running, or unable to write its state; `condor_corebench doctor` says why"
    when = f", in {duration(daemon.next_round - time.time())}" if daemon.next_round else ""
    return f"pid {daemon.pid}, {daemon.status}; waiting for {daemon.waiting_for}{when}"


def _ages(times: list[int]) -> str:
    if not times:
        return ""
    newest, oldest = duration(time.time() - max(times)), duration(time.time() - min(times))
    return f", {newest} old" if newest == oldest else f", {newest} to {oldest} old"
