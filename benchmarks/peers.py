"""Us beside HTCondor's benchmarks and DB12, interleaved in one run: python -m benchmarks.peers [MINUTES]."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tools import (
    CHECKOUT,
    CPU,
    OURS,
    PEERS,
    STOCK,
    Job,
    Outcome,
    contestants,
    db12,
    landings,
    table,
    timed,
    variation,
)
from tests.system.bare import Daemon
from tests.system.pool import until

QUICK_RUNS_PER_MINUTE = 50
DAEMON = "A new daemon's first round"


def first_round():
    """What a daemon with no stored results publishes, and how long its first figures take."""
    with tempfile.TemporaryDirectory() as directory:
        start, daemon = time.monotonic(), Daemon(Path(directory), "", [OURS])
        until(lambda: daemon.latest("CoreBenchScore"), 60, pause=0.05)
        wall_s, notice = time.monotonic() - start, daemon.state / "daemon.json"
        until(lambda: notice.exists() and json.loads(notice.read_text())["next_round"], 120, pause=1)
        outcome = Outcome(daemon.latest("CoreBenchScore"), wall_s, sum(daemon.process.cpu_times()[:4]), 0, "")
        daemon.stop()
    return outcome


def interleave(commands, minutes):
    """Each takes every turn. Then the quick runs go on alone, to reach their number."""
    outcomes, end = {name: [] for name in [*commands, DAEMON]}, time.monotonic() + 60 * minutes
    while time.monotonic() < end or len(outcomes["run"]) < 4:
        for name, command in commands.items():
            outcomes[name].append(timed(command, check=False))
        outcomes[DAEMON].append(first_round())
    missing = round(QUICK_RUNS_PER_MINUTE * minutes) - len(outcomes["run --quick"])
    return outcomes, [timed(commands["run --quick"], check=False) for _ in range(missing)]


def is_valid(outcome):
    return bool(outcome.value) and 0 < outcome.value < 2**31


def beside_a_job(command, repeats):
    """The figure's error against a quiet run just before, and the seconds that the job loses."""
    errors, losses = [], []
    for _ in range(repeats):
        quiet, job = timed(command, CPU).value, Job().land(CPU)
        errors.append(timed(command, CPU).value / quiet - 1)
        losses.append(job.lost_s())
    return median(errors), median(losses)


def across_stacks(repeats):
    """For us and for DB12, on the same stacks and as often: each stack's figure relative to the others."""
    root = subprocess.check_output([CHECKOUT / "tests/sandbox", "--root"], text=True).strip()
    code = Path("/opt/corebench-stacks")
    inside = Path(f"{root}{code}")
    shutil.rmtree(inside, ignore_errors=True)
    shutil.copytree(CHECKOUT / "build/db12", inside)
    shutil.copytree(CHECKOUT / "plugin/corebench", inside / "corebench")
    enter = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        f'for d in dev proc sys; do mount --rbind /$d {root}/$d; done; exec chroot {root} "$@"',
        "sh",
    ]
    stacks = {
        "3.9, numpy 1.20": ([CHECKOUT / "build/oldest/bin/python"], inside),
        "the system's": (["/usr/bin/python3"], inside),
        "Debian 13": ([*enter, "/usr/bin/python3"], code),
        "3.15, newest wheels": ([CHECKOUT / "build/newest/bin/python"], inside),
    }

    def ours(python, folder):
        launch = (
            "import sys; sys.path.insert(0, sys.argv.pop(1)); from corebench.cli.main import main; main()"
        )
        return [*python, "-Bc", launch, folder, "run", "--json"]

    found = {}
    for name, command in (("Ours", ours), ("DB12", db12)):
        turns = [[timed(command(*stack)).value for stack in stacks.values()] for _ in range(repeats)]
        found[name] = {key: median(turn[n] / median(turn) for turn in turns) for n, key in enumerate(stacks)}
    shutil.rmtree(inside)
    return found["Ours"], found["DB12"]


def show_turns(outcomes, further):
    rows = []
    for name, runs in outcomes.items():
        every = runs + further if name == "run --quick" else runs
        invalid = f"{sum(not is_valid(each) for each in every)} of {len(every):,}"
        times = [f"{middle(runs, 'wall_s'):.2f} s", f"{middle(runs, 'cpu_s'):.2f} s"]
        rows.append([name, *times, f"{varies(runs):.2%}" if varies(runs) else "-", invalid])
    table(["Benchmark", "Launch to figure", "CPU time", "Variation", "Invalid"], rows)


def middle(runs, field):
    return median(getattr(each, field) for each in runs)


def varies(runs):
    """None for a benchmark that is mostly invalid."""
    values = [each.value for each in runs if is_valid(each)]
    return variation(values) if 2 * len(values) > len(runs) else None


def main(minutes):
    commands = contestants()
    outcomes, further = interleave(commands, minutes)
    show_turns(outcomes, further)

    shared = {name: beside_a_job(commands[name], 3) for name in PEERS}
    mildest_s = min(lost_s for _, lost_s in shared.values())
    shared["ours, provisional"] = beside_a_job(commands["run --quick"], 3)
    losses, noticed = landings(60, OURS)
    rows = [[name, f"{error:+.1%}", f"{lost:.2f} s"] for name, (error, lost) in shared.items()]
    dropped = f"{noticed} runs dropped in {len(losses)} landings"
    loss = f"{1000 * median(losses):.0f} ms, at most {1000 * max(losses):.0f}"
    table(["With a job on the core", "Error", "The job loses"], [*rows, ["ours, otherwise", dropped, loss]])

    stacks, theirs = across_stacks(7)
    rows = [[name, f"{stacks[name]:.3f}", f"{theirs[name]:.3f}"] for name in stacks]
    table(["Stack", "Our score, relative", "DB12, relative"], rows)

    quick, full, daemons = map(outcomes.pop, ("run --quick", "run", DAEMON))
    stock_s, stock_cpu_s = (
        sum(middle(outcomes[name], unit) for name in STOCK) for unit in ("wall_s", "cpu_s")
    )
    cheapest_s = min(middle(outcomes[name], "cpu_s") for name in PEERS)
    # One that overflows whenever the machine is fast would look steady for lack of those runs.
    steadiest = min(varies(runs) for runs in outcomes.values() if all(map(is_valid, runs)))
    ratios = {
        "First figures, against stock's pair": stock_s / middle(quick, "wall_s"),
        "CPU time of `run --quick`, against the cheapest peer": cheapest_s / middle(quick, "cpu_s"),
        "CPU time of `run`, against stock's pair": stock_cpu_s / middle(full, "cpu_s"),
        "Variation of `run`, against the steadiest peer": steadiest / varies(full),
        "Variation of a new daemon's score, against the same": steadiest / varies(daemons),
        "Harm to a job, against the mildest peer": mildest_s / median(losses),
        "Range across stacks, against DB12": span(theirs.values()) / span(stacks.values()),
    }
    table(["Ours is better by", "Ratio"], [[name, f"{ratio:.1f}x"] for name, ratio in ratios.items()])
    print(f"The longest `run` took {max(each.wall_s for each in full):.1f} s")
    print(f"Range across stacks: ours {span(stacks.values()):.1%}, DB12 {span(theirs.values()):.0%}")
    for name in ("KFlops", "Mips"):
        ours = median(json.loads(each.text)[f"CoreBench{name}"] for each in full if is_valid(each))
        print(f"Our {name} over stock's: {ours / middle(outcomes[f'condor_{name.lower()}'], 'value'):.2f}")


def span(values):
    return max(values) / min(values) - 1


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
