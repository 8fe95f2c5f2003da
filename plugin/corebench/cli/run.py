"""The command `run`."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from corebench import BadInput, Failure
from corebench.cli import options
from corebench.cli.cores import describe_cores, show_node
from corebench.condor import attributes
from corebench.daemon.planner import Agenda, Goal, Round
from corebench.daemon.step import Machine, Step, step
from corebench.machine.node import Node, read_node
from corebench.machine.sysfs import HOST, brief_list, parse_list
from corebench.measure.results import Rejection
from corebench.state.history import History
from corebench.state.scores import scores_of
from corebench.state.status import status_of

LOOK_S = 0.06  # a few clock ticks; a worker notices for itself if that was too short a look


def run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick", action="store_true", help="one core of each kind, as the daemon starts with"
    )
    parser.add_argument("--cpus", metavar="LIST", help="only these CPUs, such as 0-3,8; no whole-node run")
    output = parser.add_mutually_exclusive_group()
    options.add_json(output)
    output.add_argument("--classad", action="store_true", help="print the attributes as a ClassAd")


def run_command(arguments: argparse.Namespace) -> int:
    """Measure this machine now: each idle core alone, one core of each kind with its
    siblings, and the whole node if it is idle. Busy cores are left alone; if all
    are busy, one is shared for about half a second and the result is provisional.
    The scores are those that a newly started daemon would publish.

    Needs no HTCondor configuration and no root, and stores nothing."""
    whole = read_node(HOST)
    node = whole if arguments.cpus is None else _narrowed(whole, arguments.cpus)
    if not node.usable:
        raise Failure("affinity and cpuset leave no online CPU; see `condor_corebench topology --explain`")
    goal = Goal.QUICK if arguments.quick else Goal.EVERYTHING if node.usable == whole.usable else Goal.CORES
    history, rejections = measure(node, goal, Machine(LOOK_S))
    scores = scores_of(history, node, node.usable_count)
    ad = attributes.build(whole, scores, status_of(scores, failing=scores is None))
    values = {**ad.values, **attributes.replacements(ad.values, attributes.STOCK.keys())}
    notes = dict.fromkeys(node.usable, "" if arguments.quick else "busy")
    notes.update({each.cpu: each.reason.value for each in rejections if each.cpu is not None})
    cores = describe_cores(history, node, node.usable_count, notes)
    if arguments.json:
        details = {"cores": list(map(vars, cores)), "rejected": list(map(vars, rejections))}
        print(json.dumps({**values, "score": scores.per_cpu if scores else None, **details}))
    elif arguments.classad:
        print(attributes.lines(values), end="")
    elif scores:
        shown = [core for core in cores if core.time or not arguments.quick]
        show_node(whole, shown, values, node.usable_count, ages=False)
    failures = [rejection for rejection in rejections if rejection.reason.is_failure]
    if failures or not scores:
        worst = (failures or rejections)[-1]
        where = "" if worst.cpu is None else f" on CPU {worst.cpu}"
        raise Failure(f"{'a run failed' if scores else 'no valid result'}{where}: {worst.detail}")
    return 0


def measure(node: Node, goal: Goal, machine: Machine) -> tuple[History, list[Rejection]]:
    done = Step(History(), Agenda(round=Round(1, goal)))
    rejections: list[Rejection] = []
    with _progress(count_runs(node, goal)) as advance:
        while done.agenda.round:
            done = step(done.history, done.agenda, node, node.usable_count, machine, time)
            rejections += done.rejections
            if done.results:
                advance()
    return done.history, rejections


def count_runs(node: Node, goal: Goal) -> int:
    """If all is idle."""
    with_siblings = sum(len(kind.cores[0]) > 1 for kind in node.kinds)
    return with_siblings + len(node.kinds if goal is Goal.QUICK else node.cores) + (goal is Goal.EVERYTHING)


def _narrowed(node: Node, text: str) -> Node:
    cpus = parse_list(text)
    if not cpus:
        raise BadInput("--cpus is empty; write a list such as 0-3,8")
    if outside := cpus - node.usable:
        raise BadInput(f"CPU {brief_list(outside)} cannot be used here; usable: {brief_list(node.usable)}")
    return replace(node, limits=replace(node.limits, affinity=cpus))


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Redrawn between runs only: a refresh thread would disturb the workers.
    with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task("Measuring", total=total)
        bar.refresh()
        yield lambda: bar.update(task, advance=1, refresh=True)
