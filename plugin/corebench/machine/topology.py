"""Threads, cores, packages and core kinds. A CPU is logical; a core is a set of online sibling CPUs.

Core ids are never used: they repeat across dies, clusters and books. Nor are cpu_capacity and
base_frequency used for kinds: both differ between cores of one design.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from corebench import BadInput
from corebench.machine import cpuinfo
from corebench.machine.sysfs import CPU_DIR, Cpus, parse_int, read, read_int, read_list, read_set

FREQUENCY_STEP = 1.10  # favoured cores boost a few percent higher, and are not a kind
PMU_NAMES = {"cpu_core": "P-core", "cpu_atom": "E-core", "cpu_lowpower": "LP-E-core"}


@dataclass(frozen=True)
class Kind:
    """Cores of one design, which should be equally fast."""

    name: str
    cores: tuple[Cpus, ...]
    model: str | None
    rated_khz: Mapping[int, int]  # each CPU's top frequency; empty unless all are known

    @cached_property
    def max_khz(self) -> int:
        return max(self.rated_khz.values(), default=0)

    @cached_property
    def cpus(self) -> Cpus:
        return tuple(sorted(cpu for core in self.cores for cpu in core))


def read_kinds(
    root: Path, cores: Sequence[Cpus], records: Mapping[int, cpuinfo.Record]
) -> tuple[tuple[Kind, ...], str]:
    """The kinds in order of their first CPU, and the evidence that told them apart."""
    khz = {core: read_int(root / CPU_DIR / f"cpu{core[0]}/cpufreq/cpuinfo_max_freq") or 0 for core in cores}
    pmus = {
        cpu: PMU_NAMES.get(path.parent.name, path.parent.name)
        for path in root.glob("sys/devices/cpu_*/cpus")
        for cpu in read_list(path)
    }
    if groups := _by_label({core: pmus.get(core[0]) for core in cores}):
        source = "/sys/devices/cpu_*/cpus"
        # Meteor Lake lists its low-power cores among the E-cores.
        steps = _by_frequency(groups.get("E-core", []), khz)
        if len(steps) == 2 and "LP-E-core" not in groups:
            groups["E-core"], groups["LP-E-core"] = steps
            source += " and cpuinfo_max_freq"
    elif groups := _by_label({core: cpuinfo.arm_design(records.get(core[0], {})) for core in cores}):
        source = "CPU implementer and part in /proc/cpuinfo"
    elif len(steps := _by_frequency(cores, khz)) > 1:
        source = "a step of more than 10 % in cpuinfo_max_freq"
        groups = {f"{max(khz[core] for core in step) // 1000}MHz": step for step in steps}
    else:
        source = "PMU lists, ARM part numbers and top frequencies, none of which tells cores apart"
        groups = {"core": list(cores)}
    kinds = (
        Kind(
            name,
            tuple(group),
            cpuinfo.model(records.get(group[0][0], {})),
            {cpu: khz[core] for core in group for cpu in core} if all(khz.values()) else {},
        )
        for name, group in groups.items()
    )
    return tuple(sorted(kinds, key=lambda kind: kind.cores)), source


def _by_label(labels: Mapping[Cpus, str | None]) -> dict[str, list[Cpus]]:
    """Empty unless every core has a label."""
    groups: dict[str, list[Cpus]] = {}
    for core, label in labels.items():
        if label is None:
            return {}
        groups.setdefault(label, []).append(core)
    return groups


def _by_frequency(cores: Sequence[Cpus], khz: Mapping[Cpus, int]) -> list[list[Cpus]]:
    """Fastest group first. Empty unless every core has a frequency."""
    steps: list[list[Cpus]] = []
    if all(khz[core] > 0 for core in cores):
        for core in sorted(cores, key=lambda core: -khz[core]):
            if not steps or khz[steps[-1][-1]] > khz[core] * FREQUENCY_STEP:
                steps.append([])
            steps[-1].append(core)
    return [sorted(step) for step in steps]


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
