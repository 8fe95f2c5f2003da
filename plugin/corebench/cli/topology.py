"""The command `topology`."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from corebench.cli import options
from corebench.machine import cpuinfo
from corebench.machine.node import Node, describe_usable, read_node
from corebench.machine.sysfs import CPU_DIR, HOST, brief_list, read_list
from corebench.text import count, wrapped

Row = tuple[str, str]


def topology_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--explain", action="store_true", help="show what was read, and what HTCondor would count"
    )
    parser.add_argument(
        "--sysroot",
        type=Path,
        default=HOST,
        metavar="DIR",
        help="read DIR/sys and DIR/proc, a copy of a machine's",
    )
    options.add_json(parser)


def topology_command(arguments: argparse.Namespace) -> int:
    """Count threads, cores, packages and core kinds from sysfs, and the CPUs that
    affinity, cpuset and quota leave to this process."""
    node = read_node(arguments.sysroot)
    explanation = list(_explanation(node)) if arguments.explain else []
    if arguments.json:
        print(json.dumps({**_as_json(node), **({"explanation": dict(explanation)} if explanation else {})}))
        return 0
    for label, text in [*_summary(node), *([("", ""), *explanation] if explanation else [])]:
        print(wrapped(text, f"{label:<10}"))
    return 0


def _as_json(node: Node) -> dict[str, object]:
    topology = node.topology
    return {
        "threads": len(topology.cpus),
        "cores": len(topology.cores),
        "packages": len(topology.packages) if topology.packages else None,
        "siblings": topology.cores,
        "kinds": [kind.cpus for kind in topology.kinds],
        "offline": topology.offline,
        "usable": sorted(node.usable),
        "usable_count": node.usable_count,
        "quota": node.limits.quota_cpus if node.limits.quotas else None,
    }


def _summary(node: Node) -> Iterator[Row]:
    topology = node.topology
    yield "Threads", f"{len(topology.cpus)} (CPU {brief_list(topology.cpus)})"
    yield "Cores", str(len(topology.cores))
    yield "Packages", str(len(topology.packages)) if topology.packages else "unknown"
    for kind in topology.kinds:
        names = [kind.name if len(topology.kinds) > 1 else None, kind.model]
        size = f"{count(len(kind.cores), 'core')} (CPU {brief_list(kind.cpus)})"
        yield "Kind", ", ".join(filter(None, [*names, size]))
    if topology.offline:
        yield "Offline", f"CPU {brief_list(topology.offline)}"
    yield "Usable", f"{node.usable_count} (CPU {describe_usable(node)})"


def _explanation(node: Node) -> Iterator[Row]:
    topology, limits = node.topology, node.limits
    listed = read_list(node.root / CPU_DIR / "online")
    source = f"/{CPU_DIR}/online lists {brief_list(listed)}" if listed else "the cpuN directories count"
    yield "online", f"{source}: {count(len(topology.cpus), 'thread')}."
    examples = {len(core): core for core in reversed(topology.cores)}
    sets = ", ".join(
        f"{count(n, 'set')} of {size} (the first is {brief_list(examples[size])})"
        for size, n in Counter(map(len, topology.cores)).items()
    )
    yield "siblings", f"cpuN/topology/thread_siblings gives {sets}: {count(len(topology.cores), 'core')}."
    ids = f"has {count(len(topology.packages), 'value')}" if topology.packages else "is missing or -1"
    yield "packages", f"cpuN/topology/physical_package_id {ids}."
    yield "kinds", f"{count(len(topology.kinds), 'kind')}, from {topology.kind_source}."
    for label, mask in (("affinity", limits.affinity), ("cpuset", limits.cpuset)):
        yield label, f"allows CPU {brief_list(mask)}." if mask else "none found."
    quotas = [f"/{quota.directory.relative_to(node.root)} allows {quota.cpus:g}" for quota in limits.quotas]
    yield "quota", f"{'; '.join(quotas) or 'none found in our cgroup or its ancestors'}."
    yield "cpuinfo", _stock_verdict(node)


def _stock_verdict(node: Node) -> str:
    stock = cpuinfo.stock_count(cpuinfo.read_records(node.root))
    if stock is None:
        return "/proc/cpuinfo has no processor records to count."
    counting = "counting from /proc/cpuinfo, as HTCondor does, gives"
    if (stock.threads, stock.cores) == (len(node.topology.cpus), len(node.topology.cores)):
        return f"{counting} the same."
    figures = f"{count(stock.threads, 'thread')} and {count(stock.cores, 'core')}"
    return f"DIFFERS: {counting} {figures} ({stock.rule})."
