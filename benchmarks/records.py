"""Records of CPUs, and the figures in method.py and docs/method.md that follow from them.

A record holds the times of eight real programs, HTCondor's benchmarks and the candidate kernels,
interleaved on one machine at one time. Ours are in benchmarks/cpus. The environment's RECORDS names
a folder with others, among them Zen 1's, and with programs.py and candidates.py, which define the work.

As a program, inside tests/sandbox: python3 -m benchmarks.records
"""

import json
import os
import runpy
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.tools import CHECKOUT, CPU, table
from corebench.measure.score import MEMORY_US, REFERENCE_KFLOPS, REFERENCE_MIPS, Speed, speed_of

ZEN1 = "AuthenticAMD-23-1"
STAND_IN = "np_gather"  # for the memory kernels, which are in no record


@dataclass(frozen=True)
class Record:
    programs_s: dict
    stock: dict
    speed: Speed

    def predictions(self):
        """What each benchmark says of this machine's speed, each on its own scale."""
        return {"Ours": self.speed.score, **{f"condor_{name}": figure for name, figure in self.stock.items()}}

    def over(self, other):
        """How many times faster the programs ran."""
        return geometric_mean(other.programs_s[name] / seconds for name, seconds in self.programs_s.items())


def folder():
    path = Path(os.environ.get("RECORDS", ""))
    if not (path / f"{ZEN1}.json").exists():
        sys.exit("Set RECORDS to the folder that holds the Zen 1 records, programs.py and candidates.py.")
    return path


def definitions(name):
    return runpy.run_path(str(folder() / f"{name}.py"))


def read_records():
    """The mean of the Zen 1 records, and every record by its file's name."""
    paths = [*folder().glob("*.json"), *CHECKOUT.glob("benchmarks/cpus/*.json")]
    files = {path.stem: json.loads(path.read_text()) for path in sorted(paths, key=lambda path: path.stem)}
    zen1 = _mean([each for name, each in files.items() if name.partition(".")[0] == ZEN1])

    def record(file):
        us = {name: times["mean"] for name, times in file["candidates_us"].items()}
        slower = us[STAND_IN] / zen1["candidates_us"][STAND_IN]["mean"]
        us |= {name: on_zen1 * slower for name, on_zen1 in MEMORY_US.items()}
        speed = speed_of({name: [1000 * each] for name, each in us.items()})
        return Record(file["programs_cpu_s"], file["stock"], speed)

    return record(zen1), {name: record(file) for name, file in files.items()}


def _mean(parts):
    if isinstance(parts[0], dict):
        return {key: _mean([part[key] for part in parts]) for key in parts[0] if key != "cpu"}
    return fmean(parts)


def over_stock(record):
    """Our KFlops and our Mips, each over stock's."""
    return (
        REFERENCE_KFLOPS * record.speed.floating / record.stock["kflops"],
        REFERENCE_MIPS * record.speed.integer / record.stock["mips"],
    )


def figures(record):
    return [f"{record.speed.score:.0f}", *(f"{ratio:.2f}" for ratio in over_stock(record))]


def memory_over_stand_in(turns=400):
    """With nothing in the cache: the buffer is twice the size of a Zen 1's, so that is the nearest state."""
    import numpy as np

    from corebench.measure import kernels

    ours, flush = kernels.build(), np.ones(1 << 25)
    calls = {name: lambda k=ours[name]: k.function(k.next_input()) for name in MEMORY_US}
    calls[STAND_IN] = definitions("candidates")["build"]()[STAND_IN]
    spent = dict.fromkeys(calls, 0)
    for _ in range(turns):
        for name, call in calls.items():
            flush.sum()
            start = time.thread_time_ns()
            call()
            spent[name] += time.thread_time_ns() - start
    return {name: spent[name] / spent[STAND_IN] for name in MEMORY_US}


def main():
    os.sched_setaffinity(0, {CPU})
    zen1, records = read_records()
    rows = [[name, *figures(record)] for name, record in {"Zen 1": zen1, **records}.items()]
    table(["Record", "Peak score", "Our KFlops over stock's", "Our Mips over stock's"], rows)
    kflops, mips = map(geometric_mean, zip(*map(over_stock, records.values())))
    print(f"REFERENCE_KFLOPS = {REFERENCE_KFLOPS / kflops:_.0f}")
    print(f"REFERENCE_MIPS = {REFERENCE_MIPS / mips:_.0f}")
    for name, ratio in memory_over_stand_in().items():
        print(f"{name} takes {ratio:.2f} of {STAND_IN}'s time")


if __name__ == "__main__":
    main()
