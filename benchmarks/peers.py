"""Us beside HTCondor's benchmarks and DB12, interleaved in one run: python -m benchmarks.peers [MINUTES]."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tools import (
    CHECKOUT,
    CPU,
    DB12,
    OURS,
    PEERS,
    STOCK,
    Job,
    contestants,
    table,
    timed,
    variation,
)
from tests.system.bare import Daemon

QUICK_RUNS_PER_MINUTE = 50


def interleave(commands, minutes):
    """Each takes every turn. Then the quick runs go on alone, to reach their number."""
    outcomes, end = {name: [] for name in commands}, time.monotonic() + 60 * minutes
    while time.monotonic() < end or len(outcomes["run"]) < 4:
        for name, command in commands.items():
            outcomes[name].append(timed(command))
    missing = round(QUICK_RUNS_PER_MINUTE * minutes) - len(outcomes["run --quick"])
    return outcomes, [timed(commands["run --quick"]) for _ in range(missing)]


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


def landings(count):
    """What a job loses when it lands on the core that the daemon is measuring."""
    with tempfile.TemporaryDirectory() as directory:
        daemon, losses = Daemon(Path(directory), "COREBENCH_INTERVAL = 5", [OURS]).reaches("ok"), []
        while len(losses) < count:
            job, dropped = Job(), daemon.log().count("contended")
            cpu, _ = daemon.worker()
            time.sleep(0.2 * len(losses) / count)  # from loading numpy to the last pass
            job.land(cpu)
            time.sleep(0.3)
            lost_s = job.lost_s()
            losses += [lost_s] if daemon.log().count("contended") > dropped else []
        daemon.stop()
    return losses


def across_stacks(repeats):
    """The spread of the medians, and each stack's median relative to the first."""
    root = subprocess.check_output([CHECKOUT / "tests/sandbox", "--root"], text=True).strip()
    subprocess.run(["rm", "-rf", f"{root}/opt/corebench"], check=True)
    subprocess.run(["cp", "-r", CHECKOUT / "plugin/corebench", f"{root}/opt"], check=True)
    enter = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        f'for d in dev proc sys; do mount --rbind /$d {root}/$d; done; exec chroot {root} "$@"',
        "sh",
    ]
    stacks = {
        "3.9, numpy 1.20": [CHECKOUT / "build/oldest/bin/python"],
        "the system's": ["/usr/bin/python3"],
        "Debian 13": [*enter, "/usr/bin/python3"],
        "3.13, newest wheels": [CHECKOUT / "build/newest/bin/python"],
    }
    launch = f"import sys; sys.path[:0] = ['{CHECKOUT}/plugin', '/opt']\n"
    launch += "from corebench.cli.main import main; main()"
    turns = [
        [timed([*python, "-Bc", launch, "run", "--quick", "--json"]).value for python in stacks.values()]
        for _ in range(repeats)
    ]
    subprocess.run(["rm", "-rf", f"{root}/opt/corebench"], check=True)
    ours = {name: median(turn[n] / median(turn) for turn in turns) for n, name in enumerate(stacks)}
    theirs = [timed([CHECKOUT / f"build/{age}/bin/python", "-c", DB12]).value for age in ("oldest", "newest")]
    return ours, [*theirs, timed([sys.executable, "-c", DB12]).value]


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

    shared = {name: beside_a_job(commands[name], 1) for name in PEERS}
    mildest_s = min(lost_s for _, lost_s in shared.values())
    shared["ours, provisional"] = beside_a_job(commands["run --quick"], 15)
    losses = landings(15)
    rows = [[name, f"{error:+.1%}", f"{lost:.2f} s"] for name, (error, lost) in shared.items()]
    loss = f"{1000 * median(losses):.0f} ms, at most {1000 * max(losses):.0f}"
    table(["With a job on the core", "Error", "The job loses"], [*rows, ["ours, otherwise", "dropped", loss]])

    stacks, db12 = across_stacks(25)
    table(["Stack", "Our score, relative"], [[name, f"{ratio:.3f}"] for name, ratio in stacks.items()])

    quick, full = outcomes.pop("run --quick"), outcomes.pop("run")
    stock_s, stock_cpu_s = (
        sum(middle(outcomes[name], unit) for name in STOCK) for unit in ("wall_s", "cpu_s")
    )
    cheapest_s = min(middle(outcomes[name], "cpu_s") for name in PEERS)
    steadiest = min(filter(None, map(varies, outcomes.values())))
    ratios = {
        "First figures, against stock's pair": stock_s / middle(quick, "wall_s"),
        "CPU time of `run --quick`, against the cheapest peer": cheapest_s / middle(quick, "cpu_s"),
        "CPU time of `run`, against stock's pair": stock_cpu_s / middle(full, "cpu_s"),
        "Variation of `run`, against the steadiest peer": steadiest / varies(full),
        "Harm to a job, against the mildest peer": mildest_s / median(losses),
        "Range across stacks, against DB12": span(db12) / span(stacks.values()),
    }
    table(["Ours is better by", "Ratio"], [[name, f"{ratio:.1f}x"] for name, ratio in ratios.items()])
    print("Each `run`'s score, time and CPU time:")
    print(*(f"{each.value:.1f}, {each.wall_s:.0f} s, {each.cpu_s:.1f} s" for each in full), sep="; ")
    print(f"Range across stacks: ours {span(stacks.values()):.1%}, DB12 {span(db12):.0%}")
    for name in ("KFlops", "Mips"):
        ours = median(json.loads(each.text)[f"CoreBench{name}"] for each in full)
        print(f"Our {name} over stock's: {ours / middle(outcomes[f'condor_{name.lower()}'], 'value'):.2f}")


def span(values):
    return max(values) / min(values) - 1


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
