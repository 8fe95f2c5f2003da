"""Other processes on this machine."""

from __future__ import annotations

from pathlib import Path

from corebench.machine.activity import TICK_S
from corebench.machine.files import read


def started_s(root: Path, pid: int) -> float | None:
    """When a living process started, counted from boot. Clock steps move psutil's figure, not this."""
    fields = read(root / f"proc/{pid}/stat").rpartition(")")[2].split()
    return int(fields[19]) * TICK_S if fields and fields[0] != "Z" else None


def jobs_are_running() -> bool:
    """Under any startd. Sandboxes would mislead at boot, as a crash leaves them behind."""
    import psutil

    return any(process.info["name"] == "condor_starter" for process in psutil.process_iter(["name"]))
