"""This machine as far as we may use it: its topology under its limits."""

from __future__ import annotations

import math
import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from corebench.machine.cgroups import Limits, read_limits
from corebench.machine.sysfs import Cpus, brief_list, read
from corebench.machine.topology import Kind, Topology, read_online, read_topology


@dataclass(frozen=True)
class Node:
    root: Path
    topology: Topology
    limits: Limits

    @cached_property
    def usable(self) -> frozenset[int]:
        masks = (mask for mask in (self.limits.affinity, self.limits.cpuset) if mask is not None)
        return frozenset(self.topology.cpus).intersection(*masks)

    @property
    def usable_count(self) -> int:
        """How many CPUs can work at once. Part of a CPU's quota counts as a CPU."""
        return math.ceil(min(len(self.usable), self.limits.quota_cpus))

    @cached_property
    def cores(self) -> tuple[Cpus, ...]:
        """Each core's usable CPUs, for the cores that have any."""
        cores = (tuple(cpu for cpu in core if cpu in self.usable) for core in self.topology.cores)
        return tuple(core for core in cores if core)

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds that have a usable CPU."""
        return tuple(kind for kind in self.topology.kinds if self.usable.intersection(kind.cpus))

    def loaded_cpus(self, offered: int) -> Cpus:
        """Where that many busy tasks end up: on cores before siblings, fast kinds first, packages alike."""
        return tuple(sorted(self._fill_order[: min(offered, self.usable_count)]))

    @cached_property
    def _fill_order(self) -> list[int]:
        package_of = {cpu: cpus[0] for cpus in self.topology.packages or () for cpu in cpus}
        filled: Counter[int | None] = Counter()
        order = []
        for core in self.cores:
            package = package_of.get(core[0])
            filled[package] += 1
            slowness = -self.topology.kind_of[core[0]].max_khz
            order += [(thread, slowness, filled[package], cpu) for thread, cpu in enumerate(core)]
        return [cpu for *_, cpu in sorted(order)]


def read_node(root: Path, known: Node | None = None) -> Node:
    """Returns `known` itself if nothing changed. Topology is costly, so only hot-plug has it reread."""
    limits = read_limits(root)
    if known is None or read_online(root) != known.topology.core_of.keys():
        return Node(root, read_topology(root), limits)
    return known if limits == known.limits else Node(root, known.topology, limits)


def describe_usable(node: Node) -> str:
    quota = f", under a quota of {node.limits.quota_cpus:g}" if node.limits.quotas else ""
    return (brief_list(node.usable) or "none") + quota


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def boot_id(root: Path) -> str:
    return read(root / "proc/sys/kernel/random/boot_id")


def identity(node: Node) -> str:
    """Differs for a clone, another CPU model or a resized VM, but not for a CPU taken offline."""
    topology = node.topology
    models = sorted({kind.model or kind.name for kind in topology.kinds})
    product = read(node.root / "sys/class/dmi/id/product_name")
    # systemd asks that the machine id itself be kept private; a part of it tells clones apart.
    install = read(node.root / "etc/machine-id")[:8]
    return "|".join(
        [host_name(), install, product, *models, f"{len(topology.cpus) + len(topology.offline)} CPUs"]
    )


def identity_change(old: str, new: str, with_id: bool = True) -> str:
    """In words; empty if there is none."""
    labels = "the host name", "the machine id", "the product name", "the CPU model", "the size"
    before, after = (
        [*parts[:3], " and ".join(parts[3:-1]), parts[-1]] for parts in (old.split("|"), new.split("|"))
    )
    pairs = ((label, *pair) for label, *pair in zip(labels, before, after) if with_id or label != labels[1])
    return "; ".join(f"{label} was {was!r:.80} and is {now!r:.80}" for label, was, now in pairs if was != now)


def is_same_machine(one: str, other: str) -> bool:
    """Of two identities, whatever their numbers of CPUs: the firmware's switch for SMT changes that."""
    return one.rpartition("|")[0] == other.rpartition("|")[0] != ""


def right_cpus(node: Node, offered: int, by_stock: int | None, count_threads: bool) -> int:
    """How many CPUs the startd should offer. `by_stock` is what HTCondor counts in /proc/cpuinfo.

    Any other number is somebody's choice: the admin's NUM_CPUS, or a glidein's share.
    """
    ours = len(node.topology.cpus if count_threads else node.topology.cores)
    return max(1, min(ours, node.usable_count)) if offered == by_stock else offered
