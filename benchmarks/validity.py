"""How well each benchmark predicts what slows real programs: python -m benchmarks.validity [MINUTES]."""

import contextlib
import ctypes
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

from benchmarks.tools import CPU, OTHER_CPU, PEERS, contestants, table, timed

TRUTH = "Their geometric mean"
ALONE = "alone"
NEIGHBOURS = {
    "A busy core": "print(flush=True)\nwhile True: pass",
    "A memory-bound core": (
        "import numpy as np\na = np.ones(1 << 26); b = a.copy(); print(flush=True)\n"
        "while True: np.copyto(b, a)"
    ),
}
PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE = 53, 0, 4
SQL = (
    "create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 700000) "
    "select i, (i * 2654435761) % 1000003 k, hex(i * 7919) s from n; create index x on t(k); "
    "select count(distinct b.s) from t a join t b on a.i = b.k;"
)
PYTHON = (
    "import json; d = {str(n * 7919 % 500009): [n] for n in range(500000)}; sorted(json.loads(json.dumps(d)))"
)
STENCIL = """import numpy as np
u = np.ones((1200, 1200))
for _ in range(60):
    u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    np.fft.rfft(u[:300])"""


def programs(directory):
    (directory / "a.cc").write_text(
        '#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex("a+")); }'
    )
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnop", k=chance.randint(2, 9))) for _ in range(50_000)]
    (directory / "text").write_text(" ".join(chance.choices(words, k=500_000)))
    return {
        "g++": ["g++", "-O0", "-c", directory / "a.cc", "-o", directory / "a.o"],
        "xz": ["xz", "-6", "-T1", "-c", directory / "text"],
        "sqlite3": ["sqlite3", ":memory:", SQL],
        "Python": ["/usr/bin/python3", "-c", PYTHON],
        "numpy stencil": ["/usr/bin/python3", "-c", STENCIL],
    }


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


def kept(command, is_program, conditions, chance):
    """The share of its speed that a command keeps in each condition, tried back to back in any order."""
    speeds = {}
    for name in chance.sample(list(conditions), len(conditions)):
        outcome = conditions[name](command, keep=not is_program)
        speeds[name] = 1 / outcome.wall_s if is_program else outcome.value
    return {name: speeds[name] / speeds[ALONE] for name in conditions if name != ALONE}


def turn(real, peers, ours, conditions, chance):
    """By name and condition. The short commands are spread between the long ones."""
    found = {}
    for (name, program), peer in zip_longest(real.items(), peers):
        found[name] = [kept(program, True, conditions, chance) for _ in range(2)]
        found.setdefault("Ours", []).append(kept(ours, False, conditions, chance))
        if peer:
            found[peer] = [kept(peers[peer], False, conditions, chance)]
    shares = {name: together(each) for name, each in found.items()}
    return {**shares, TRUTH: together([shares[name] for name in real])}


def together(shares):
    return {condition: geometric_mean(each[condition] for each in shares) for condition in shares[0]}


def show(turns, real, benchmarks):
    rows, truth = [], together([each[TRUTH] for each in turns])
    for name in [*real, TRUTH, *benchmarks]:
        means = together([each[name] for each in turns])
        errors = {key: stdev(each[name][key] for each in turns) / len(turns) ** 0.5 for key in means}
        miss = f"{fmean(abs(means[key] / truth[key] - 1) for key in truth):.1%}" * (name in benchmarks)
        rows.append([name, *(f"{means[key]:.2f} ± {errors[key]:.2f}" for key in means), miss])
    table([f"Speed kept, over {len(turns)} turns", *truth, "Mean error"], rows)


def main(minutes):
    commands, chance, turns = contestants(), random.Random(1), []
    peers, end = {name: commands[name] for name in PEERS}, time.monotonic() + 60 * minutes
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        real, conditions = programs(Path(directory)), {ALONE: partial(timed, cpu=CPU)}
        conditions.update({name: stack.enter_context(neighbour(code)) for name, code in NEIGHBOURS.items()})
        if "thread vulnerable" in Path("/proc/self/status").read_text():  # so it is ours to switch
            conditions["No store bypass"] = partial(timed, cpu=CPU, preexec_fn=forbid_store_bypass)
        while time.monotonic() < end or len(turns) < 2:
            turns.append(turn(real, peers, commands["run --quick"], conditions, chance))
    show(turns, real, [*peers, "Ours"])


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 15)
