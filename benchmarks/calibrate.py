"""Prints this CPU's row for docs/method.md. Needs HTCondor's benchmarks, but no daemon or root."""

import json
import subprocess
import sys
from statistics import median

from benchmarks.tools import OURS, timed


def main():
    libexec = (
        sys.argv[1]
        if sys.argv[1:]
        else subprocess.check_output(["condor_config_val", "LIBEXEC"], text=True).strip()
    )
    runs, stock = [], {"KFlops": [], "Mips": []}
    for _ in range(3):
        runs.append(json.loads(timed([OURS, "run", "--json"]).text))
        for name, values in stock.items():
            values.append(timed([f"{libexec}/condor_{name.lower()}"]).value)

    def ours(name):
        return median(run[f"CoreBench{name}"] for run in runs)

    ratios = [
        f"{ours(name) / median(values):.2f}" if min(values) > 0 else "stock overflows"
        for name, values in stock.items()
    ]
    cells = [
        runs[0]["CoreBenchKinds"][0]["Model"],
        runs[0]["CoreBenchThreads"],
        f"{ours('PeakScore'):.0f}",
    ]
    print("| " + " | ".join(map(str, [*cells, *ratios, "Measured"])) + " |")


if __name__ == "__main__":
    main()
