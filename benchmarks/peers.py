"""Us beside HTCondor's benchmarks and DB12, interleaved in one run: python -m benchmarks.peers [MINUTES]."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tools import CHECKOUT, CPU, DB12, OURS, Job, contestants, table, timed, variation
from tests.system.bare import Daemon

QUICK_RUNS_PER_MINUTE = 50
STOCK = ("condor_kflops", "condor_mips")


def interleave(commands, minutes):
    """HTCondor 25's pair takes every third turn, and the quick runs keep pace to reach their number."""
    outcomes, end, turn = {name: [] for name in commands}, time.monotonic() + 60 * minutes, 0
    share = 0
    while share < 1 or turn < 4:
        for name, command in commands.items():
            if not name.endswith("25") or turn % 3 == 0:
                outcomes[name].append(timed(command))
        turn += 1
        share = min(1, 1 - (end - time.monotonic()) / (60 * minutes))
        while len(outcomes["run --quick"]) < share * QUICK_RUNS_PER_MINUTE * minutes:
            outcomes["run --quick"].append(timed(commands["run --quick"]))
    return outcomes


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


def main(minutes):
    commands = contestants()
    outcomes = interleave(commands, minutes)
    wall = {name: median(each.wall_s for each in runs) for name, runs in outcomes.items()}
    cpu = {name: median(each.cpu_s for each in runs) for name, runs in outcomes.items()}
    valid = {
        name: [each.value for each in runs if each.value and 0 < each.value < 2**31]
        for name, runs in outcomes.items()
    }
    varies = {name: variation(values) for name, values in valid.items() if len(values) > 3}
    rows = [
        [
            name,
            f"{wall[name]:.2f} s",
            f"{cpu[name]:.2f} s",
            f"{varies[name]:.2%}" if name in varies else "-",
            f"{len(runs) - len(valid[name])} of {len(runs)}",
        ]
        for name, runs in outcomes.items()
    ]
    table(["Benchmark", "Launch to figure", "CPU time", "Variation", "Invalid"], rows)

    peers = (*STOCK, "DB12")
    shared = {name: beside_a_job(commands[name], 1) for name in peers}
    shared["ours, provisional"] = beside_a_job(commands["run --quick"], 15)
    losses = landings(15)
    rows = [[name, f"{error:+.1%}", f"{lost:.2f} s"] for name, (error, lost) in shared.items()]
    rows.append(
        ["ours, otherwise", "dropped", f"{1000 * median(losses):.0f} ms, at most {1000 * max(losses):.0f}"]
    )
    table(["With a job on the core", "Error", "The job loses"], rows)

    ours, db12 = across_stacks(25)
    table(["Stack", "Our score, relative"], [[name, f"{ratio:.3f}"] for name, ratio in ours.items()])
    figures = [json.loads(each.text) for each in outcomes["run"]]
    scale = [
        median(each[f"CoreBench{name}"] for each in figures) / median(valid[f"condor_{name.lower()}"])
        for name in ("KFlops", "Mips")
    ]
    rows = [
        [
            "Sooner to first figures than stock's pair",
            f"{sum(wall[name] for name in STOCK) / wall['run --quick']:.1f}x",
        ],
        [
            "Less CPU time than the cheapest peer",
            f"{min(cpu[name] for name in peers) / cpu['run --quick']:.1f}x",
        ],
        [
            "Less variation than the steadiest peer",
            f"{min(varies[name] for name in peers) / varies['run']:.2f}x",
        ],
        [
            "Less harm than the mildest peer",
            f"{min(shared[name][1] for name in peers) / median(losses):.0f}x",
        ],
        [
            "Range across stacks: ours; DB12",
            f"{max(ours.values()) / min(ours.values()) - 1:.1%}; {max(db12) / min(db12) - 1:.0%}",
        ],
        ["Our KFlops and Mips over stock's", f"{scale[0]:.2f}, {scale[1]:.2f}"],
    ]
    table(["Ratio", ""], rows)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
