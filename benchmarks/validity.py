"""How well each benchmark predicts what a neighbour does to real programs.

python -m benchmarks.validity [MINUTES to wait for the neighbour to have an effect]
"""

import contextlib
import random
import subprocess
import sys
import tempfile
import time
from itertools import zip_longest
from pathlib import Path
from statistics import fmean, geometric_mean

from benchmarks.tools import CPU, OTHER_CPU, PEERS, contestants, table, timed

TURNS = 3
HURT = 0.9  # of their speed alone
TRUTH = "the programs' mean"
NEIGHBOURS = {
    "memory": "import numpy as np\na = np.ones(1 << 26); b = a.copy()\nwhile True: np.copyto(b, a)",
    "alone": None,
    "busy": "while True: pass",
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


def speed(command):
    return 1 / timed(command, CPU, keep=False).wall_s


def await_effect(program, deadline):
    """On a VM, a neighbour hurts only while the host has both CPUs on one cache, which comes and goes."""
    while time.monotonic() < deadline:
        alone = speed(program)
        with neighbour(NEIGHBOURS["memory"]):
            if speed(program) < HURT**2 * alone:
                return


def turn(real, peers, ours):
    """By neighbour and name, the share of its speed that each keeps."""
    speeds = {}
    for condition, code in NEIGHBOURS.items():
        with neighbour(code):
            speeds[condition], scores = {}, []
            for (name, program), peer in zip_longest(real.items(), peers):
                speeds[condition][name] = speed(program)
                scores.append(timed(ours, CPU).value)
                if peer:
                    speeds[condition][peer] = timed(peers[peer], CPU).value
            speeds[condition]["ours"] = geometric_mean(scores)
    alone = speeds.pop("alone")
    kept = {each: {name: speeds[each][name] / alone[name] for name in alone} for each in speeds}
    return {each: {**kept[each], TRUTH: geometric_mean(kept[each][name] for name in real)} for each in kept}


def main(patience_minutes):
    commands, columns = contestants(), {}
    peers, deadline = {name: commands[name] for name in PEERS}, time.monotonic() + 60 * patience_minutes
    with tempfile.TemporaryDirectory() as directory:
        real = programs(Path(directory))
        for _ in range(TURNS):
            await_effect(real["xz"], deadline)
            for condition, kept in turn(real, peers, commands["run --quick"]).items():
                columns.setdefault(condition + (", hurting" if kept[TRUTH] < HURT else ""), []).append(kept)
    rows, every = [], [kept for turns in columns.values() for kept in turns]
    for name in [*real, TRUTH, *peers, "ours"]:
        means = [f"{geometric_mean(kept[name] for kept in turns):.2f}" for turns in columns.values()]
        error = fmean(abs(kept[name] / kept[TRUTH] - 1) for kept in every)
        rows.append([name, *means, "" if name in (*real, TRUTH) else f"{error:.1%}"])
    headers = [f"{condition} ({len(turns)} of {TURNS} turns)" for condition, turns in columns.items()]
    table(["Speed kept beside", *headers, "Mean error"], rows)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)
