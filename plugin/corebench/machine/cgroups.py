"""Finds the cgroup directories that govern this process, under v1, v2 or both."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from corebench.machine.files import read


def directories(root: Path, controller: str) -> list[Path]:
    """Our cgroup for the controller, then each ancestor that we can see."""
    entries = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    paths = {name: entry[2] for entry in entries if len(entry) == 3 for name in entry[1].split(",")}
    hierarchy = controller if controller in paths else ""  # v2 is listed without a name
    if hierarchy not in paths:
        return []
    ours = PurePosixPath(paths[hierarchy].strip())
    shown, mount_point = _mount(root, hierarchy, ours)
    parts = ours.relative_to(shown).parts if ours.is_relative_to(shown) and ".." not in ours.parts else ()
    return [root.joinpath(mount_point.lstrip("/"), *parts[:depth]) for depth in range(len(parts), -1, -1)]


def _mount(root: Path, hierarchy: str, ours: PurePosixPath) -> tuple[str, str]:
    """Which cgroup the hierarchy's mount shows at its top (a container's own, say), and where."""
    mounts = [("/", f"/sys/fs/cgroup/{hierarchy}")]
    for line in read(root / "proc/self/mountinfo").splitlines():
        if " - cgroup" in line:
            mount, filesystem = (half.split() for half in line.split(" - ", 1))
            names = [""] if filesystem[0] == "cgroup2" else filesystem[-1].split(",")
            if hierarchy in names and len(mount) > 4:
                mounts.append((mount[3], mount[4]))
    return next((mount for mount in reversed(mounts) if ours.is_relative_to(mount[0])), mounts[-1])
