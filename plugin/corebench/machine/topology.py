"""Threads, cores and packages. A CPU is logical; a core is a set of online sibling CPUs.

Core ids are never used: they repeat across dies, clusters and books.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from corebench import BadInput
from corebench.machine import cpuinfo
from corebench.machine.files import CPU_DIR, Cpus, parse_int, read, read_int, read_list, read_set
from corebench.machine.kinds import Kind, read_kinds


@dataclass(frozen=True)
class Topology:
    cores: tuple[Cpus, ...]
    packages: tuple[Cpus, ...] | None
    kinds: tuple[Kind, ...]
    offline: Cpus = ()
    kind_source: str = ""
    smt_disabled: bool = False  # by the kernel's switch, which takes siblings offline

    @cached_property
    def cpus(self) -> Cpus:
        return tuple(sorted(self.core_of))

    @cached_property
    def core_of(self) -> dict[int, Cpus]:
        return {cpu: core for core in self.cores for cpu in core}

    @cached_property
    def kind_of(self) -> dict[int, Kind]:
        return {cpu: kind for kind in self.kinds for cpu in kind.cpus}

    def siblings(self, cpus: Iterable[int]) -> frozenset[int]:
        """The other CPUs on the cores of these."""
        given = frozenset(cpus)
        return frozenset(sibling for cpu in given for sibling in self.core_of[cpu]) - given


def read_topology(root: Path) -> Topology:
    online = read_online(root)
    if not online:
        raise BadInput(f"no online CPU under {root / CPU_DIR}; is sysfs there?")
    cores = _read_cores(root / CPU_DIR, online)
    kinds, kind_source = read_kinds(root, cores, cpuinfo.read_records(root))
    present = read_list(root / CPU_DIR / "present") or _cpu_directories(root / CPU_DIR).keys()
    offline = tuple(sorted(present - online))
    smt_disabled = read(root / CPU_DIR / "smt/control") in ("off", "forceoff")
    return Topology(cores, _read_packages(root / CPU_DIR, cores), kinds, offline, kind_source, smt_disabled)


def read_online(root: Path) -> frozenset[int]:
    return read_list(root / CPU_DIR / "online") or frozenset(
        cpu for cpu, path in _cpu_directories(root / CPU_DIR).items() if read(path / "online") != "0"
    )


def _cpu_directories(base: Path) -> dict[int, Path]:
    return {cpu: path for path in base.glob("cpu[0-9]*") if (cpu := parse_int(path.name[3:])) is not None}


def _read_cores(base: Path, online: frozenset[int]) -> tuple[Cpus, ...]:
    core_of = {cpu: frozenset([cpu]) for cpu in online}
    for cpu in online:
        directory = base / f"cpu{cpu}/topology"
        siblings = read_set(directory, "thread_siblings_list", "thread_siblings")
        siblings = siblings or read_set(directory, "core_cpus_list", "core_cpus")
        # Sets disagree while a CPU comes or goes; merging keeps each CPU on exactly one core.
        core = core_of[cpu].union(*{core_of[sibling] for sibling in siblings & online})
        core_of.update(dict.fromkeys(core, core))
    return tuple(sorted(tuple(sorted(core)) for core in set(core_of.values())))


def _read_packages(base: Path, cores: Iterable[Cpus]) -> tuple[Cpus, ...] | None:
    packages: dict[int, list[int]] = {}
    for core in cores:
        package = read_int(base / f"cpu{core[0]}/topology/physical_package_id")
        if package is None or package < 0:
            return None
        packages.setdefault(package, []).extend(core)
    return tuple(tuple(sorted(cpus)) for cpus in packages.values())
