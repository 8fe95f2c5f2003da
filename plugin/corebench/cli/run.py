"""Measure this machine now: each idle core alone, one core of each kind with its
siblings, and the whole node if it is idle. Busy cores are left alone; if all
are busy, one is shared for about half a second and the result is provisional.
The scores are those that a newly started daemon would publish.

Needs no HTCondor configuration and no root, and stores nothing."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from corebench import BadInput, Failure
from corebench.cli import options
from corebench.cli.cores import describe_cores
from corebench.condor import adtext, attributes
from corebench.daemon import survey
from corebench.daemon.attempt import Attempt
from corebench.history.estimate import estimate
from corebench.history.results import History
from corebench.machine.files import HOST, brief_list, parse_list
from corebench.machine.node import Node, read_node
from corebench.measure.runs import Rejection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick", action="store_true", help="one core of each kind, as the daemon starts with"
    )
    parser.add_argument("--cpus", metavar="LIST", help="only these CPUs, such as 0-3,8; no whole-node run")
    output = parser.add_mutually_exclusive_group()
    options.add_json(output)
    output.add_argument("--classad", action="store_true", help="print the attributes as a ClassAd")


def main(arguments: argparse.Namespace) -> int:
    whole = read_node(HOST)
    node = whole if arguments.cpus is None else _narrowed(whole, arguments.cpus)
    if not node.usable:
        raise Failure("affinity and cpuset leave no online CPU; see `condor_corebench topology --explain`")
    history, rejections = _measure(node, arguments.quick, whole_node=node.usable == whole.usable)
    scores = estimate(history, node, node.usable_count)
    ad = attributes.build(whole, scores, attributes.status_of(scores, failing=scores is None))
    values = {**ad.values, **attributes.replacements(ad.values, attributes.STOCK.keys())}
    notes = dict.fromkeys(node.usable, "" if arguments.quick else "busy")
    notes.update({each.cpu: each.reason.value for each in rejections if each.cpu is not None})
    cores = describe_cores(history, node, node.usable_count, notes)
    if arguments.json:
        details = {"cores": list(map(vars, cores)), "rejected": list(map(vars, rejections))}
        print(json.dumps({**values, "score": scores.per_cpu if scores else None, **details}))
    elif arguments.classad:
        print(adtext.lines(values), end="")
    elif scores:
        from corebench.cli import display

        shown = [core for core in cores if core.time or not arguments.quick]
        display.show_node(whole, shown, values, node.usable_count, ages=False)
    failures = [rejection for rejection in rejections if rejection.reason.is_failure]
    if failures or not scores:
        worst = (failures or rejections)[-1]
        where = "" if worst.cpu is None else f" on CPU {worst.cpu}"
        raise Failure(f"{'a run failed' if scores else 'no valid result'}{where}: {worst.detail}")
    return 0


def _measure(node: Node, quick: bool, whole_node: bool) -> tuple[History, list[Rejection]]:
    rejections = []
    with _progress(survey.count_runs(node, quick, whole_node)) as advance:

        def note(done: Attempt) -> None:
            if done.rejection:
                rejections.append(done.rejection)
            else:
                advance()

        surveying = survey.Survey(node, note)
        return surveying.quick() if quick else surveying.full(whole_node), rejections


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
    from rich.progress import Progress

    from corebench.cli import display

    # Redrawn between runs only: a refresh thread would disturb the workers.
    with Progress(console=display.console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task("Measuring", total=total)
        bar.refresh()
        yield lambda: bar.update(task, advance=1, refresh=True)
