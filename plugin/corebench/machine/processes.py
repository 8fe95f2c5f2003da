"""Other processes on this machine."""

from __future__ import annotations

import contextlib
import stat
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


def state(pid: int) -> str | None:
    """As psutil names it: "sleeping", "stopped" and so on."""
    import psutil

    with contextlib.suppress(psutil.Error):
        return str(psutil.Process(pid).status())
    return None


def state_of(ending: list[str]) -> str | None:
    """The state of the process whose command line ends so."""
    import psutil

    for process in psutil.process_iter(["cmdline"]):
        if (process.info["cmdline"] or [])[-len(ending) :] == ending:
            return state(process.pid)
    return None


def launch_problem(executable: Path) -> str:
    """Why a user other than its owner could not run the file; empty if one could."""
    try:
        real = executable.resolve()
        closed = [path for path in (real, *real.parents) if not path.stat().st_mode & stat.S_IXOTH]
    except OSError as error:
        return f"{executable}: {error.strerror}"
    return f"{closed[0]} lacks execute permission for other users" if closed else ""
