"""Asks this node's startd directly. The collector is never queried from a worker."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from corebench import Failure
from corebench.condor import adtext, bindings
from corebench.condor.attributes import METHOD_ID, REPLACED, STOCK
from corebench.condor.config import Config
from corebench.machine.files import read
from corebench.measure.method import METHOD

DEADLINE_S = 4.0
UPDATE_TOOL = "condor_update_machine_ad"


@dataclass(frozen=True)
class Slots:
    cpus: int | None
    figures: Mapping[str, float | None]  # KFlops and Mips as advertised; None if missing, NaN if no number
    replaced: frozenset[str]
    benchmarking: bool
    benchmarked: bool


def address(config: Config) -> str:
    """Read each time: it changes when the startd restarts."""
    line = read(config.address_file).partition("\n")[0] if config.address_file else ""
    if not line.startswith("<"):
        raise Failure(f"the startd has no address in {config.address_file}; is it running?")
    return line


def query_slots(config: Config) -> Slots:
    where = address(config)

    def query(htcondor: Any) -> Slots:
        names = [*STOCK, REPLACED, "TotalCpus", "Activity", "LastBenchmark"]
        ads = htcondor.Collector(where).query(htcondor.AdType.Startd, "DynamicSlot =!= true", names)
        if not ads:
            raise Failure("it has no slots yet")
        first = {name: ads[0].eval(name) for name in names if name in ads[0]}
        known = {
            name: value for name, value in first.items() if value is not htcondor.classad.Value.Undefined
        }
        numbers = {
            name: value if type(value) in (int, float) else float("nan") for name, value in known.items()
        }
        return Slots(
            int(numbers["TotalCpus"]) if numbers.get("TotalCpus", 0) >= 1 else None,
            {name: numbers.get(name) for name in STOCK},
            frozenset(str(known.get(REPLACED, "")).split(",")).intersection(STOCK),
            any(ad.get("Activity") == "Benchmarking" for ad in ads),
            numbers.get("LastBenchmark", 0) > 0,
        )

    return bindings.call("query the startd", query, DEADLINE_S)


def force_update(config: Config) -> None:
    """Make the startd send its slots to the collector now; before 24.0.18, a cron job's update:true does not.

    The tool needs an attribute and leaves it in the ads until the startd restarts, so it gets a constant.
    """
    tool = shutil.which(UPDATE_TOOL, path=os.pathsep.join([*filter(None, config.tool_dirs), os.defpath]))
    try:
        done = subprocess.run(
            [tool or UPDATE_TOOL, "-name", address(config), "/dev/stdin"],
            input=adtext.lines({METHOD_ID: METHOD}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=DEADLINE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot run {UPDATE_TOOL}: {error}") from None
    if done.returncode:
        raise Failure(f"{UPDATE_TOOL} failed: {adtext.plain(done.stdout, 300)}")
