"""The commands that use a node's state directory: `status`, `remeasure` and `accept`."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

from corebench import Failure, metrics
from corebench.cli import options
from corebench.cli.cores import describe_cores, show_node
from corebench.condor import attributes
from corebench.machine.node import host_name
from corebench.machine.sysfs import HOST
from corebench.measure.score import METHOD
from corebench.state import directory, health, requests
from corebench.state.history import latest_by_core
from corebench.state.status import Notice, Status, read_notice, read_state
from corebench.text import count, date, duration, signed_percent, wrapped


def status_options(parser: argparse.ArgumentParser) -> None:
    options.add_state_dir(parser)
    options.add_formats(parser, prometheus="print metrics in Prometheus' text format")


def status_command(arguments: argparse.Namespace) -> int:
    """Show this node's stored results per core, their age and coverage, and what the
    daemon is waiting for. Exit status 1 if it is not running, its results are
    failed or stale, or the node is unhealthy or has lost memory bandwidth."""
    path = options.state_dir(arguments)
    state = read_state(HOST, path)
    status, reason = state.status, state.health_reason
    memory = health.memory_loss(state.loaded.history.health)
    change = state.loaded.history.trend.latest_change(METHOD)
    values = attributes.build(state.node, state.scores, status, reason, change).values
    cores = describe_cores(state.loaded.history, state.node, state.offered, {})
    latest = latest_by_core(state.loaded.history, state.node.topology)
    times = [result.stamp.time for core, result in latest.items() if state.node.usable.intersection(core)]
    earlier = {method: len(each.results) for method, each in state.loaded.history.earlier.items()}
    if arguments.prometheus:
        print(metrics.of_node(values, state.offered, time.time() if state.daemon else None), end="")
    elif arguments.json:
        details = {
            attributes.REPLACED: state.daemon and state.daemon.replaced,
            "running": state.daemon is not None,
            "waiting_for": state.daemon and state.daemon.waiting_for,
            "next_round": state.daemon and state.daemon.next_round,
            "cause": state.cause or None,
            "memory_loss": memory or None,
            "coverage": len(times) / max(1, len(cores)),
            "state_dir": str(path),
            "state_problem": state.loaded.problem,
            "metrics_problem": (state.daemon and state.daemon.metrics_problem) or None,
            "earlier_results": earlier,
            "cores": list(map(vars, cores)),
        }
        print(json.dumps({**values, **details}))
    else:
        show_node(state.node, cores, values, state.offered, ages=True)
        rows = {
            "Daemon": _doing(state.daemon, status),
            "Cause": state.cause,
            "Coverage": f"{len(times)} of {count(len(cores), 'core')}{_ages(times)}",
            "Health": reason or "no finding",
            "Memory": memory,
            "Change": change
            and f"{signed_percent(change.size)} on {date(change.time)}, along with: {change.reason}",
            "Metrics": state.daemon and state.daemon.metrics_problem,
            "Replaces": state.daemon
            and state.daemon.replaced
            and f"HTCondor's {state.daemon.replaced}, by ours",
            "State": state.loaded.problem or str(path),
            "Earlier": "; ".join(
                f"{count(number, 'result')} of method {method}, shown only by `trend`"
                for method, number in earlier.items()
            ),
        }
        print("", *(wrapped(text, f"{label:<10}") for label, text in rows.items() if text), sep="\n")
    return int(status in (Status.STALE, Status.FAILED) or bool(reason or memory))


def _doing(daemon: Notice | None, status: Status) -> str:
    if daemon is None:
        return "not running, or unable to write its state; `condor_corebench doctor` says why"
    when = f", in {duration(daemon.next_round - time.time())}" if daemon.next_round else ""
    return f"pid {daemon.pid}, {status.value}; waiting for {daemon.waiting_for}{when}"


def _ages(times: list[int]) -> str:
    if not times:
        return ""
    newest, oldest = duration(time.time() - max(times)), duration(time.time() - min(times))
    return f", {newest} old" if newest == oldest else f", {newest} to {oldest} old"


remeasure_options = accept_options = options.add_state_dir


def remeasure_command(arguments: argparse.Namespace) -> int:
    """Ask the daemon for a round now, with a whole-node run if the node is idle.
    It shares no CPU with a job sooner than usual. Needs root or the daemon's user."""
    _ask(options.state_dir(arguments), requests.Request.MEASURE)
    print("The daemon has begun a round; `condor_corebench status` shows how it goes.")
    return 0


def accept_command(arguments: argparse.Namespace) -> int:
    """Accept this machine as it is now as the new baseline for health: its speed, its
    slow cores and its offline CPUs. Failed runs are counted anew. The scores say what
    was measured either way. Needs a running daemon, and root or the daemon's user."""
    _ask(options.state_dir(arguments), requests.Request.ACCEPT)
    print("The daemon has started a new baseline.")
    return 0


def _ask(path: Path, request: requests.Request) -> None:
    notice = read_notice(path)
    if notice and notice.host != host_name():
        raise Failure(directory.shared_with(notice.host, path))
    requests.send(path, request)
