"""How well each benchmark predicts real programs, from one machine or condition to another.

Runs inside tests/sandbox, whose binaries are those of the records: python3 -m benchmarks.validity [MINUTES].
"""

import contextlib
import ctypes
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import zip_longest
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

from benchmarks import records
from benchmarks.tools import CPU, OTHER_CPU, PEERS, STOCK, db12, table, timed, variation
from corebench.measure.score import REFERENCE_SCORE, Speed
from tests.system.pool import COMMAND, install

TRUTH, OURS, ALONE = "Their geometric mean", "Ours", "alone"
NEIGHBOURS = {
    "A busy core": "print(flush=True)\nwhile True: pass",
    "A memory-bound core": (
        "import numpy as np\na = np.ones(1 << 26); b = a.copy(); print(flush=True)\n"
        "while True: np.copyto(b, a)"
    ),
}
PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE = 53, 0, 4


@contextlib.contextmanager
def neighbour(code):
    """Gives a way to time a command beside it. Between such commands it is stopped."""

    def beside(command, **options):
        process.send_signal(signal.SIGCONT)
        outcome = timed(command, CPU, **options)
        process.send_signal(signal.SIGSTOP)
        return outcome

    pinned = ["taskset", "-c", str(OTHER_CPU), sys.executable, "-c", code]
    with subprocess.Popen(pinned, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            yield beside
        finally:
            process.kill()


def forbid_store_bypass():
    """The mitigation of Spectre v4, for this process and its children: in effect, a weaker core."""
    if ctypes.CDLL(None).prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE, 0, 0):
        raise OSError("the kernel refused to disable speculative store bypass")


def turn(programs, benchmarks, conditions, chance):
    """Speeds by name and condition. Each command meets all conditions back to back, in any order."""

    def speeds(command, figure, **options):
        order = chance.sample(list(conditions), len(conditions))
        return {name: figure(conditions[name](command, **options)) for name in order}

    def of_benchmark(name):
        return speeds(benchmarks[name], lambda outcome: outcome.value)

    found, ours = {}, []
    spread = [each for name in PEERS for each in (None, name)]  # the long commands, between the short ones
    for (name, line), peer in zip_longest(programs.items(), spread):
        command = ["sh", "-c", f"({line}) 2>/dev/null"]
        found[name] = speeds(command, lambda outcome: 1 / outcome.cpu_s, keep=False)
        ours.append(of_benchmark(OURS))
        if peer:
            found[peer] = of_benchmark(peer)
    return {**found, OURS: together(ours), TRUTH: together([found[name] for name in programs])}


def together(speeds):
    return {condition: geometric_mean(each[condition] for each in speeds) for condition in speeds[0]}


def show_errors(title, pairs):
    """Each pair is a machine and the one that it is predicted from."""
    rows, errors = [], []
    for name, (machine, base) in pairs.items():
        truth, said, before = machine.over(base), machine.predictions(), base.predictions()
        errors.append({key: said[key] / before[key] / truth - 1 for key in said})
        rows.append([name, f"{truth:.2f}", *(f"{error:+.1%}" for error in errors[-1].values())])
    for label, fold in (("Mean error", fmean), ("Worst error", max)):
        rows.append([label, "", *(f"{fold(abs(each[key]) for each in errors):.1%}" for key in errors[0])])
    table([title, "The programs' speed", *errors[0]], rows)


def show_machines(turns, programs):
    """DB12 is in no record, so it cannot be judged here."""
    alone = {name: geometric_mean(each[name][ALONE] for each in turns) for name in turns[0]}
    here = records.Record(
        {name: 1 / alone[name] for name in programs},
        {name.removeprefix("condor_"): alone[name] for name in STOCK},
        Speed(*[alone[OURS] / REFERENCE_SCORE] * 4),
    )
    zen1, recorded = records.read_records()
    others = {name: record for name, record in recorded.items() if not name.startswith(records.ZEN1)}
    machines = {**others, "This machine, measured now": here}
    show_errors("From Zen 1 to", {name: (machine, zen1) for name, machine in machines.items()})
    show_errors("To this machine from", {name: (here, record) for name, record in recorded.items()})
    rows = [
        [name, f"{alone[name]:.4g}", f"{variation([each[name][ALONE] for each in turns]):.1%}"]
        for name in (TRUTH, *PEERS, OURS)
    ]
    table(["Alone", "Speed", "Variation between turns"], rows)


def show_conditions(turns, programs):
    def kept(name):
        """The share of its speed that a command keeps in each condition, with the standard error."""
        for condition in conditions:
            shares = [each[name][condition] / each[name][ALONE] for each in turns]
            yield geometric_mean(shares), stdev(shares) / len(shares) ** 0.5

    conditions = sorted(turns[0][TRUTH].keys() - {ALONE})
    rows, truth = [], list(kept(TRUTH))
    for name in [*programs, TRUTH, *PEERS, OURS]:
        shares = list(kept(name))
        error = fmean(abs(share / true - 1) for (share, _), (true, _) in zip(shares, truth))
        noise = fmean(deviation / true for true, deviation in truth)
        verdict = "" if name in programs else f"noise: {noise:.1%}" if name == TRUTH else f"{error:.1%}"
        rows.append([name, *(f"{share:.2f} ± {deviation:.2f}" for share, deviation in shares), verdict])
    table([f"Speed kept, over {len(turns)} turns", *conditions, "Mean error"], rows)


def main(minutes):
    install()
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    benchmarks = {name: [f"/usr/libexec/condor/{name}"] for name in STOCK}
    benchmarks |= {"DB12": db12([sys.executable]), OURS: [COMMAND, "run", "--quick", "--json"]}
    chance, turns, end = random.Random(1), [], time.monotonic() + 60 * minutes
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        programs = records.definitions("programs")["prepare"](Path(directory))
        ways = {ALONE: partial(timed, cpu=CPU)}
        ways.update({name: stack.enter_context(neighbour(code)) for name, code in NEIGHBOURS.items()})
        if "thread vulnerable" in Path("/proc/self/status").read_text():  # so it is ours to switch
            ways["No store bypass"] = partial(timed, cpu=CPU, preexec_fn=forbid_store_bypass)
        conditions = {name: partial(way, cwd=directory) for name, way in ways.items()}
        while time.monotonic() < end or len(turns) < 2:
            turns.append(turn(programs, benchmarks, conditions, chance))
    Path("/out/validity.json").write_text(json.dumps(turns))  # every figure, for a closer look
    show_machines(turns, programs)
    show_conditions(turns, programs)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 15)
