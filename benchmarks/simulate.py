"""The planner and the health check over simulated months: python -m benchmarks.simulate [planner|health]."""

import sys
from collections import Counter

from benchmarks.tools import table
from corebench.state.format import State, encode
from corebench.state.history import latest_by_core
from corebench.state.scores import scores_of
from tests import fakes
from tests.simulation import NoisyNode, Simulation, floating_jobs

DAY_S, MONTH_ROUNDS = 86400, 30 * 96


def planner():
    node, rows = fakes.node(fakes.cores(256, 2)), []
    for label, spread in (("anywhere", False), ("empty cores first", True)):
        simulation = Simulation(node, floating_jobs(node, 0.95, spread), interrupted=0.1).until(30 * DAY_S)
        covered, cpu_s = (
            len(latest_by_core(simulation.history, node.topology)),
            sum(simulation.cpu_s.values()),
        )
        status = "provisional" if scores_of(simulation.history, node, 512).provisional else "ok"
        size = len(encode(State("", "", simulation.history))) // 1024
        rows.append(
            [
                label,
                f"{covered} of 256",
                f"{cpu_s:.1f} s ({cpu_s / 30 / DAY_S:.3%} of a CPU)",
                status,
                f"{size} kB",
            ]
        )
    table(["Jobs placed", "Cores covered", "Workers' CPU time", "Status", "State"], rows)


def health():
    alarms, counts = (
        0,
        {(subject, end): Counter() for subject in ("core", "node") for end in ("flagged", "cleared")},
    )
    for seed in range(100):
        noisy = NoisyNode(seed)
        for _ in range(MONTH_ROUNDS):
            noisy.round()
            alarms += bool(noisy.health_reason)
        for subject, cpus in (("core", [seed % 8]), ("node", range(8))):
            for end, factor in (("flagged", 0.85), ("cleared", 1)):
                noisy.slowed = dict.fromkeys(cpus, factor)
                counts[subject, end][noisy.rounds_until(factor < 1, cpus)] += 1
    print(f"Rounds under a false alarm in 100 node-months: {alarms} of {100 * MONTH_ROUNDS}\n")
    rows = [
        [f"A {subject} is {end}", sum(n for rounds, n in each.items() if rounds <= 3), max(each)]
        for (subject, end), each in counts.items()
    ]
    table(["Slowed by 15 %", "Within 3 rounds, of 100", "Most rounds"], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["planner", "health"]:
        {"planner": planner, "health": health}[name]()
