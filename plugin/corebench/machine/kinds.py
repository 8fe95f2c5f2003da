"""Core kinds: which cores are of one design, and so should be equally fast.

cpu_capacity and base_frequency are left alone: both differ between cores of one design.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from corebench.machine import cpuinfo
from corebench.machine.files import CPU_DIR, Cpus, read_int, read_list

FREQUENCY_STEP = 1.10  # favoured cores boost a few percent higher, and are not a kind
PMU_NAMES = {"cpu_core": "P-core", "cpu_atom": "E-core", "cpu_lowpower": "LP-E-core"}


@dataclass(frozen=True)
class Kind:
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
