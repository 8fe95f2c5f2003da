"""The caches between a CPU and memory."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from corebench.machine.files import CPU_DIR, parse_int, read, read_set


class Cache(NamedTuple):
    size_bytes: int  # 0 where the kernel does not say, as on many ARM machines
    cpus: frozenset[int]


def read_caches(root: Path, cpu: int) -> list[Cache]:
    return [
        Cache(
            (parse_int(read(index / "size").removesuffix("K")) or 0) * 1024,
            read_set(index, "shared_cpu_list", "shared_cpu_map"),
        )
        for index in (root / CPU_DIR / f"cpu{cpu}/cache").glob("index*")
        if read(index / "type") != "Instruction"
    ]
