"""Asks this node's startd directly. The collector is never queried from a worker."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corebench import Failure
from corebench.condor import attributes, bindings
from corebench.condor.ads import Scalar, positive, scalar
from corebench.condor.attributes import (
    APEL_SCALING,
    APEL_SPECS,
    HEPSPEC,
    IMPORTED,
    METHOD_ID,
    REPLACED,
    STOCK,
)
from corebench.condor.config import Config
from corebench.machine.sysfs import read
from corebench.measure.score import METHOD
from corebench.text import plain

DEADLINE_S = 4.0
STUCK_S = 90  # HTCondor's benchmarks take about 21 s, but condor_mips can loop for ever on fast CPUs
HEPSCORE = (HEPSPEC, APEL_SPECS, APEL_SCALING)
UPDATE_TOOL = "condor_update_machine_ad"


@dataclass(frozen=True)
class Slots:
    cpus: int | None
    figures: Mapping[str, Scalar]  # KFlops and Mips as advertised
    replaced: frozenset[str]
    benchmarking: bool
    benchmarked: bool
    hepscore: frozenset[str] = frozenset()  # which of the names for accounting it has
    imported: frozenset[str] = frozenset()  # which of those are ours
    configured: float = 0.0


def sites_own(config: Config, slots: Slots | None) -> set[str]:
    """The names, in lower case, that the site publishes itself: by STARTD_ATTRS, or by another cron job."""
    shown = slots.hepscore - slots.imported if slots else ()
    return {*config.startd_attrs, *map(str.lower, shown)}


def address(config: Config) -> str:
    """Read each time: it changes when the startd restarts."""
    line = read(config.address_file).partition("\n")[0] if config.address_file else ""
    if not line.startswith("<"):
        raise Failure(f"the startd has no address in {config.address_file}; is it running?")
    return line


def configured_at(config: Config) -> float:
    """When the startd last wrote its address, as it does on starting."""
    with contextlib.suppress(OSError):
        return config.address_file.stat().st_mtime if config.address_file else 0.0
    return 0.0


def slot_ads(
    htcondor: Any, where: str, names: list[str], constraint: str = "DynamicSlot =!= true"
) -> list[Any]:
    """For use within bindings.call. No names means all."""
    ads: list[Any] = bindings.read(
        htcondor, lambda: htcondor.Collector(where).query(htcondor.AdType.Startd, constraint, names)
    )
    if not ads:
        raise Failure("it has no slots yet")
    return ads


def query_slots(config: Config) -> Slots:
    where = address(config)

    def query(htcondor: Any) -> Slots:
        names = ["TotalCpus", "Activity", "LastBenchmark", REPLACED, IMPORTED]
        ads = slot_ads(htcondor, where, [*names, *STOCK, *HEPSCORE])
        first = ads[0]

        def listed(name: str) -> frozenset[str]:
            return frozenset(filter(None, str(scalar(first, name) or "").split(",")))

        return Slots(
            cpus=int(positive(scalar(first, "TotalCpus")) or 0) or None,
            figures={name: scalar(first, name) for name in STOCK},
            replaced=listed(REPLACED).intersection(STOCK),
            benchmarking=any(scalar(ad, "Activity") == "Benchmarking" for ad in ads),
            benchmarked=bool(positive(scalar(first, "LastBenchmark"))),
            hepscore=frozenset(name for name in HEPSCORE if any(name in ad for ad in ads)),
            imported=listed(IMPORTED),
            configured=configured_at(config),
        )

    return bindings.call("query the startd", query, DEADLINE_S)


def run_tool(config: Config, tool: str, *arguments: str, **options: Any) -> tuple[bool, str]:
    """Whether it succeeded, and what it wrote."""
    path = shutil.which(tool, path=os.pathsep.join([*filter(None, config.tool_dirs), os.defpath]))
    try:
        done = subprocess.run(
            [path or tool, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=DEADLINE_S,
            **options,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot run {tool}: {error}") from None
    return not done.returncode, done.stdout


def force_update(config: Config) -> None:
    """Make the startd send its slots to the collector now; before 24.0.18, a cron job's update:true does not.

    The tool needs an attribute and leaves it in the ads until the startd restarts, so it gets a constant.
    """
    ad = attributes.lines({METHOD_ID: METHOD})
    succeeded, said = run_tool(config, UPDATE_TOOL, "-name", address(config), "/dev/stdin", input=ad)
    if not succeeded:
        raise Failure(
            f"{UPDATE_TOOL} failed, so the collector must wait for the next update: {plain(said, 300)}"
        )
