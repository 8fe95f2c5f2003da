"""The one step, as `run` and the boot run repeat it, on made-up machines."""

import pytest

from corebench.cli import run as command
from corebench.daemon.planner import PATIENCE, Agenda, Goal, Round
from corebench.measure.results import Mode, Origin, Reason
from corebench.state.scores import scores_of
from tests import fakes
from tests.fakes import cores
from tests.simulation import Simulation

SCORES = {Mode.LONE: 100, Mode.CORE: 60, Mode.NODE: 50, Mode.SHARED: 90, Mode.PROBE: 100}
HYBRID = fakes.node(cores(4, 2), cores(4, first=8))


def machine(node, busy=(), score=lambda _, run, __: SCORES[run.mode]):
    return Simulation(node, lambda _: busy, score)


def measured(simulation, goal):
    node = simulation.node
    history, _ = command.measure(node, goal, simulation)
    return scores_of(history, node, node.usable_count), [run for run, _ in simulation.runs]


@pytest.mark.parametrize(
    ("node", "count"), [(fakes.node(cores(2)), 3), (fakes.node(cores(128, 2)), 130), (HYBRID, 10)]
)
def test_each_run_is_made_once_and_gives_what_a_daemon_would_publish(node, count):
    scores, runs = measured(machine(node), Goal.EVERYTHING)
    assert len(runs) == len(set(runs)) == command.count_runs(node, Goal.EVERYTHING) == count
    published = machine(node).rounds(1).scores
    assert (scores.kinds, scores.total, scores.load_measured) == (published.kinds, published.total, True)


def test_a_quick_run_takes_one_core_of_each_kind_and_does_not_look_again():
    scores, runs = measured(simulation := machine(HYBRID), Goal.QUICK)
    assert len(runs) == command.count_runs(HYBRID, Goal.QUICK) == simulation.looks == 3
    assert not scores.load_measured


@pytest.mark.parametrize("goal", [Goal.QUICK, Goal.CORES, Goal.EVERYTHING])
def test_a_full_node_is_shared_once(goal):
    scores, runs = measured(machine(fakes.node(cores(4)), range(4)), goal)
    assert ([run.mode for run in runs], scores.provisional) == ([Mode.SHARED], True)


def test_busy_cores_are_left_alone():
    scores, runs = measured(machine(fakes.node(cores(4)), [1]), Goal.EVERYTHING)
    assert ([run.cpus for run in runs], scores.provisional) == ([(0,), (2,), (3,)], False)


@pytest.mark.parametrize("reason", Reason)
def test_a_command_gives_up_after_a_few_runs_whatever_the_size(reason):
    simulation = machine(fakes.node(cores(128, 2)), score=lambda *_: reason)
    scores, runs = measured(simulation, Goal.EVERYTHING)
    assert scores is None
    assert PATIENCE <= len(runs) <= 2 * PATIENCE


def test_the_boot_run_waits_for_an_idle_node_and_ends_with_the_whole_of_it():
    simulation = Simulation(HYBRID, lambda now: [11] if now < 5 else [])
    simulation.agenda = Agenda(round=Round(7, Goal.BOOT))
    results = simulation.rounds(1).history.results
    assert [result.mode for result in results] == [Mode.LONE, Mode.LONE, Mode.CORE, Mode.NODE]
    assert {(each.stamp.round, each.stamp.origin, each.stamp.time >= 5) for each in results} == {
        (7, Origin.BOOT, True)
    }
