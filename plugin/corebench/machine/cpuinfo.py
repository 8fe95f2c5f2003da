"""/proc/cpuinfo: good for names, and for showing how HTCondor comes to its own count."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from corebench.machine.sysfs import parse_int, read

Record = Mapping[str, str]


@dataclass(frozen=True)
class Count:
    threads: int
    cores: int
    rule: str

    def cpus(self, count_threads: bool) -> int:
        return self.threads if count_threads else self.cores


def read_records(root: Path) -> dict[int, Record]:
    """Each processor's fields, with names in lower case."""
    records: dict[int, dict[str, str]] = {}
    shared: dict[str, str] = {}
    current = shared
    for line in read(root / "proc/cpuinfo").split("\n"):
        name, _, value = (part.strip() for part in line.partition(":"))
        name = name.lower()
        if name == "processor" and (cpu := parse_int(value)) is not None:
            current = records.setdefault(cpu, {})
        elif name:
            current[name] = value
        else:
            current = shared  # old ARM kernels describe all CPUs once, after the last record
    return {cpu: {**shared, **record} for cpu, record in records.items()}


def arm_design(record: Record) -> str | None:
    if "cpu implementer" in record and "cpu part" in record:
        return f"{record['cpu implementer']}:{record['cpu part']}"
    return None


def model(record: Record) -> str | None:
    return record.get("model name") or record.get("cpu") or record.get("uarch") or None


# Server CPUs, by the family and model number that HTCondor advertises.
GENERATIONS = {
    6: {45: "Sandy Bridge", 62: "Ivy Bridge", 63: "Haswell", 79: "Broadwell", 85: "Skylake/Cascade Lake"}
    | {106: "Ice Lake", 143: "Sapphire Rapids", 173: "Granite Rapids", 207: "Emerald Rapids"},
    23: {1: "Zen 1", 49: "Zen 2"},
    25: {1: "Zen 3", 17: "Zen 4", 160: "Zen 4c"},
    26: {2: "Zen 5"},
}


@lru_cache(256)
def generation(family: Any, number: Any) -> str | None:
    """Such as "Zen 2 (23/49)"."""
    if not family or number is None:
        return None
    name = GENERATIONS.get(family, {}).get(number)
    return f"{name} ({family:g}/{number:g})" if name else f"family {family:g}, model {number:g}"


def stock_count(records: Mapping[int, Record]) -> Count | None:
    """The count by HTCondor's rules, or None where the file lists no processors."""
    if not records:
        return None
    listed = list(records.values())
    threads = len(listed)
    if "ht" not in listed[0].get("flags", "").split():
        return Count(threads, threads, "without the ht flag, each processor is a core")
    if any("physical id" in record or "core id" in record for record in listed):
        pairs = {(record.get("physical id"), record.get("core id")) for record in listed}
        return Count(threads, len(pairs), "each (physical id, core id) pair is a core")
    siblings = max(1, parse_int(listed[0].get("siblings", "")) or 1)
    return Count(threads, -(-threads // siblings), "each group of `siblings` processors is a core")
