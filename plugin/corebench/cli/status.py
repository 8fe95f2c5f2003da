"""Show this node's stored results per core, their age and coverage, and what the
daemon is waiting for. Exit status 1 if it is not running or is failing, or the
node is unhealthy."""

from __future__ import annotations

import argparse
import json
import time

from corebench.cli import options
from corebench.cli.cores import describe_cores
from corebench.cli.words import columns, count, duration
from corebench.condor import attributes
from corebench.condor.adtext import plain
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
    node, loaded, offered, daemon = local.node, local.loaded, local.offered, local.daemon
    scores, status, ailment = local.scores, local.status, local.ailment
    values = attributes.build(node, scores, status, ailment).values
    cores = describe_cores(loaded.history, node, offered, {})
    times = [
        result.stamp.time
        for core, result in latest_by_core(loaded.history, node.topology).items()
        if node.usable.intersection(core)
    ]
    if arguments.json:
        details = {
            "running": daemon is not None,
            "waiting_for": daemon.waiting_for if daemon else None,
            "next_round": daemon.next_round if daemon else None,
            "coverage": len(times) / max(1, len(cores)),
            "state_dir": str(directory),
            "state_problem": loaded.problem,
            "cores": [vars(core) for core in cores],
        }
        print(json.dumps({**values, attributes.REPLACED: daemon.replaced if daemon else None, **details}))
    else:
        from corebench.cli import display

        ages = (
            f", {duration(time.time() - max(times))} to {duration(time.time() - min(times))} old"
            if times
            else ""
        )
        rows = [
            ("Daemon", _doing(daemon)),
            ("Coverage", f"{len(times)} of {count(len(cores), 'core')}{ages}"),
            ("Health", ailment or "no finding"),
            ("Replaces", daemon.replaced if daemon else ""),
            ("State", loaded.problem or str(directory)),
        ]
        display.show_node(node, cores, values, offered, ages=True)
        print("", columns(["", ""], [(label, plain(text)) for label, text in rows if text]), sep="\n")
    return int(status in (Status.STALE, Status.FAILED) or bool(ailment))


def _doing(daemon: Notice | None) -> str:
    if daemon is None:
        return "not running, or unable to write its state"
    when = f", in {duration(daemon.next_round - time.time())}" if daemon.next_round else ""
    return f"pid {daemon.pid}, {daemon.status}; waiting for {daemon.waiting_for}{when}"
