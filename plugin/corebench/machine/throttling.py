"""What the kernel shows of why CPUs might be slow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from corebench.machine.sysfs import CPU_DIR, read, read_int

SELF_SCALING_DRIVERS = ("intel_pstate", "amd-pstate-epp")  # their `powersave` still reaches full speed
CAPPED = 0.95


def count(root: Path, cpus: Sequence[int]) -> int:
    return sum(
        read_int(root / CPU_DIR / f"cpu{cpu}/thermal_throttle/{part}_throttle_count") or 0
        for cpu in cpus
        for part in ("core", "package")
    )


def likely_cause(root: Path, cpus: Sequence[int], newly_throttled: bool) -> str:
    """Empty if the kernel shows none."""
    causes = ["thermal throttling"] if newly_throttled else []
    for cpu in cpus:
        policy = root / CPU_DIR / f"cpu{cpu}/cpufreq"
        governor, driver = read(policy / "scaling_governor"), read(policy / "scaling_driver")
        if governor in ("powersave", "userspace") and driver not in SELF_SCALING_DRIVERS:
            causes.append(f"the {governor} governor")
        allowed, rated = read_int(policy / "scaling_max_freq"), read_int(policy / "cpuinfo_max_freq")
        if allowed and rated and allowed < CAPPED * rated:
            causes.append(f"a frequency cap of {allowed // 1000} MHz")
    if read(root / CPU_DIR / "intel_pstate/no_turbo") == "1" or read(root / CPU_DIR / "cpufreq/boost") == "0":
        causes.append("turbo is off")
    return ", ".join(list(dict.fromkeys(causes))[:3])
