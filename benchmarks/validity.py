"""How well each benchmark predicts what a neighbour does to real programs: python -m benchmarks.validity."""

import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.tools import CPU, OTHER_CPU, PEERS, contestants, table, timed

TURNS = 4
NEIGHBOURS = {
    "alone": None,
    "busy": "while True: pass",
    "memory": "import numpy as np\na = np.ones(1 << 26); b = a.copy()\nwhile True: np.copyto(b, a)",
}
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
    with subprocess.Popen(["taskset", "-c", str(OTHER_CPU), sys.executable, "-c", code or ""]) as process:
        time.sleep(1)
        yield
        process.kill()


def main():
    commands = contestants()
    peers, ours = {name: commands[name] for name in PEERS}, commands["run --quick"]
    with tempfile.TemporaryDirectory() as directory:
        real = programs(Path(directory))
        speeds = {name: {condition: [] for condition in NEIGHBOURS} for name in [*real, *peers, "ours"]}
        for _ in range(TURNS):
            for condition, code in NEIGHBOURS.items():
                with neighbour(code):
                    for name, command in real.items():
                        speeds[name][condition].append(1 / timed(command, CPU, keep=False).wall_s)
                        speeds["ours"][condition].append(timed(ours, CPU).value)
                    for name, command in peers.items():
                        speeds[name][condition].append(timed(command, CPU).value)
    conditions = list(NEIGHBOURS)[1:]
    # Means, since a host moves the two CPUs in and out of one cache, and a median would pick one state.
    kept = {
        name: [geometric_mean(by[each]) / geometric_mean(by["alone"]) for each in conditions]
        for name, by in speeds.items()
    }
    truth = [geometric_mean(kept[name][n] for name in real) for n in range(len(conditions))]
    rows = [[name, *(f"{ratio:.3f}" for ratio in kept[name]), ""] for name in real]
    rows.append(["the programs' mean", *(f"{ratio:.3f}" for ratio in truth), ""])
    for name in [*peers, "ours"]:
        error = fmean(abs(ratio / true - 1) for ratio, true in zip(kept[name], truth))
        rows.append([name, *(f"{ratio:.3f}" for ratio in kept[name]), f"{error:.1%}"])
    table(["Speed kept beside", "a busy core", "a memory-bound core", "Mean error"], rows)


if __name__ == "__main__":
    main()
