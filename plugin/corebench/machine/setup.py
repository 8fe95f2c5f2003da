"""A node's setup: what an update or a setting can change on many nodes at once, and their speed with it."""

from __future__ import annotations

import re
import sys
import zlib
from typing import NamedTuple

from corebench.machine.node import Node
from corebench.machine.sysfs import CPU_DIR, read

NOTHING_KNOWN = "nothing known"
FIRST_RECORD_CHARS = 1024  # of /proc/cpuinfo, all of which takes long on a large node
MAX_NAMED_MITIGATIONS = 3


class Setup(NamedTuple):
    """Each part is empty where it is not known."""

    method: str = ""
    kernel: str = ""
    microcode: str = ""
    firmware: str = ""
    mitigations: str = ""  # "NAME: STATE | NAME: STATE"
    boot_options: str = ""  # a checksum, as they may hold secrets
    governor: str = ""
    smt: str = ""
    python: str = ""
    numpy: str = ""

    @property
    def software(self) -> str:
        """The parts after whose change health starts a new baseline. A new governor can be a fault."""
        checksum = _checksum(self.mitigations + self.boot_options)
        parts = self._replace(method="", governor="", smt="", mitigations=checksum, boot_options="")._asdict()
        return ", ".join(f"{LABELS.get(name, name)} {value}" for name, value in parts.items() if value)


LABELS = {"boot_options": "boot options", "smt": "SMT", "python": "Python"}


def read_setup(node: Node) -> Setup:
    """Without the method and numpy, which the workers know."""
    root, first = node.root, node.root / CPU_DIR / f"cpu{node.topology.cpus[0]}"
    states = [f"{path.name}: {read(path)}" for path in sorted((root / CPU_DIR).glob("vulnerabilities/*"))]
    states += re.findall(r"(?m)^Speculation.*", read(root / "proc/self/status").replace("\t", " "))
    # These two only repeat the kernel's version.
    options = re.sub(r"(BOOT_IMAGE|initrd)=\S+", "", read(root / "proc/cmdline"))
    # A virtual machine shows its microcode only here.
    listed = re.search(r"(?m)^microcode\s*: (\w+)$", read(root / "proc/cpuinfo", FIRST_RECORD_CHARS))
    built = re.search(r"\w{3} +\d+ \d{4}", sys.version)  # distributions patch it under one version
    return Setup(
        kernel=read(root / "proc/sys/kernel/osrelease"),
        microcode=read(first / "microcode/version") or (listed[1] if listed else ""),
        firmware=read(root / "sys/class/dmi/id/bios_version"),
        mitigations=" | ".join(state for state in states if not state.endswith(": Not affected")),
        boot_options=_checksum(" ".join(options.split())),
        governor=read(first / "cpufreq/scaling_governor"),
        smt="on" if len(node.topology.cores) < len(node.topology.cpus) else "off",
        python=sys.version.split()[0] + (f" of {' '.join(built[0].split())}" if built else ""),
    )


def with_libraries(setup: Setup, method: str, software: str) -> Setup:
    """`software` is a result's, such as "Python 3.11, numpy 2.4.6"."""
    versions = dict(re.findall(r"(Python|numpy) ([^,]+)", software))
    python = setup.python or versions.get("Python", "")
    return setup._replace(method=method, python=python, numpy=versions.get("numpy", ""))


def differences(before: Setup, after: Setup) -> str:
    """Such as "microcode 0x2b, was 0x2a; SMT off, was on". Nodes with one update say the same."""
    parts = []
    for name, old, new in zip(Setup._fields, before, after):
        label = LABELS.get(name, name)
        if old == new:
            continue
        if name == "mitigations":
            names = sorted(
                {each.partition(":")[0] for each in {*old.split(" | ")} ^ {*new.split(" | ")}} - {""}
            )
            more = " and more" * (len(names) > MAX_NAMED_MITIGATIONS)
            parts.append(f"{label} of {', '.join(names[:MAX_NAMED_MITIGATIONS])}{more}")
        elif name == "boot_options":
            parts.append(label)
        else:
            parts.append(f"{label} {new or 'unknown'}, was {old or 'unknown'}")
    return "; ".join(parts) or NOTHING_KNOWN


def new_parts(reason: str) -> str:
    """The text of `differences` without what was there before."""
    return re.sub(r", was [^;]*", "", reason)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
