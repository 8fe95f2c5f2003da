import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corebench.daemon import planner, schedule
from corebench.daemon.planner import Agenda, Goal, Round, View
from corebench.machine.activity import Activity
from corebench.machine.cgroups import Limits
from corebench.measure.results import Mode, Reason, Rejection, Run
from corebench.state.history import History, latest_by_core
from corebench.state.scores import scores_of
from tests import fakes
from tests.fakes import cores, history_of, result
from tests.simulation import RUN_S, Simulation, floating_jobs

HYBRID = fakes.node(cores(2, 2), cores(2, first=4))
PLAIN = fakes.node(cores(8))
OPEN = Agenda(0, Round(9), 900)
DAY_S = 86400


def view(node, busy=(), room=99.0, **facts):
    shares = {cpu: float(cpu in busy) for cpu in node.topology.cpus}
    return View(node, Activity(shares, room), len(shares), **facts)


def idle(_):
    return frozenset()


def test_each_kind_comes_first_then_siblings_then_the_node():
    runs = [run for run, _ in Simulation(HYBRID, idle).rounds(1).runs]
    assert runs[:4] == [
        Run(Mode.LONE, (0,)),
        Run(Mode.LONE, (4,)),
        Run(Mode.CORE, (2, 3)),
        Run(Mode.NODE, tuple(range(6))),
    ]


def test_the_longest_unmeasured_idle_core_is_next():
    history = history_of(PLAIN, *(result(n, [cpu], 100) for n, cpu in enumerate([5, 3, 0, 1, 2, 4, 6, 7], 1)))
    assert planner.choose(OPEN, history, view(PLAIN, busy=[5])) == Run(Mode.LONE, (3,))


def test_a_sibling_outside_our_cpuset_blocks_its_core():
    node = fakes.node(cores(2, 2), limits=Limits(cpuset=frozenset([0, 2])))
    assert planner.choose(OPEN, History(), view(node, busy=[1])) == Run(Mode.LONE, (2,))


def test_an_idle_core_is_left_alone_when_jobs_need_the_quota():
    assert planner.choose(OPEN, History(), view(PLAIN, room=0.5)) is None
    assert "quota" in schedule.after_look(OPEN, History(), view(PLAIN, room=0.5), 0, 0.5).waiting_for


@pytest.mark.parametrize("obstacle", [{"jobs": True}, {"busy": [7]}, {"load_sensitive": True}, {"room": 4.0}])
def test_what_forbids_a_whole_node_run(obstacle):
    history = history_of(PLAIN, result(1, [0], 100))
    assert planner.choose(OPEN, history, view(PLAIN)).mode is Mode.NODE
    assert planner.choose(OPEN, history, view(PLAIN, **obstacle)).mode is Mode.LONE


def test_with_never_a_node_that_is_never_idle_is_shared_once():
    simulation = Simulation(HYBRID, lambda _: frozenset(range(6)), max_age_s=math.inf).until(DAY_S / 8)
    assert [run for run, _ in simulation.runs] == [Run(Mode.SHARED, (1, 5))]
    assert scores_of(simulation.history, HYBRID, 6).provisional
    assert simulation.looks < DAY_S / 8 / 14


def test_whole_node_runs_thin_out_on_an_idle_node():
    simulation = Simulation(PLAIN, idle).rounds(100)
    assert sum(run.mode is Mode.NODE for run, _ in simulation.runs) == 3 + 4


def test_runs_that_are_always_spoilt_stay_within_the_budget():
    simulation = Simulation(PLAIN, idle).rounds(1)
    simulation.interrupted, simulation.cpu_s = 1.0, type(simulation.cpu_s)()
    simulation.rounds(96)
    assert simulation.cpu_s[Mode.LONE] <= 96 * (planner.ROUND_BUDGET_S + RUN_S)
    assert simulation.cpu_s[Mode.NODE] <= 8 * planner.PATIENCE * 8 * RUN_S


def test_a_core_that_fails_does_not_starve_the_others():
    agenda = schedule.after_run(OPEN, Run(Mode.LONE, (0,)), Rejection(Reason.WRONG_ANSWER, ""), 0.1, 0)
    assert planner.choose(agenda, History(), view(PLAIN)) == Run(Mode.LONE, (1,))


def test_a_request_brings_a_whole_node_run_forward():
    simulation = Simulation(PLAIN, idle).rounds(5)
    agenda = schedule.open_round(simulation.agenda, simulation.history, 7.0, requested=True)
    assert agenda.due == 7.0
    assert planner.choose(agenda, simulation.history, view(PLAIN)).mode is Mode.NODE
    routine = replace(agenda, round=replace(agenda.round, goal=Goal.ROUTINE))
    assert planner.choose(routine, simulation.history, view(PLAIN)).mode is Mode.LONE


@given(st.floats(0, 4e9))
def test_a_restart_waits_at_most_an_interval_whatever_the_clock_says(wall_time):
    history = history_of(PLAIN, result(1, [0], 100))
    assert 50 <= schedule.resume(OPEN, history, PLAIN, 50, wall_time).due <= 950
    assert schedule.resume(OPEN, history, PLAIN, 50, history.results[0].stamp.time + 100).due == 850


@given(st.floats(0, 1))
def test_rounds_are_jittered_within_a_tenth(chance):
    done = Agenda(0, Round(1, finished=(Run(Mode.LONE, (0,)),)), 1000)
    history = history_of(PLAIN, result(1, [0], 100))
    closed = schedule.after_look(done, history, view(PLAIN, jobs=True), 0, chance)
    assert closed.round is None
    assert closed.due == pytest.approx(900 + 200 * chance)


@settings(max_examples=40)
@given(
    st.lists(st.frozensets(st.integers(0, 5)), min_size=1, max_size=8), st.floats(0, 1), st.integers(0, 99)
)
def test_with_never_no_busy_core_is_ever_chosen_but_once(patterns, interrupted, seed):
    turns = itertools.cycle(patterns)
    simulation = Simulation(
        HYBRID, lambda _: next(turns), max_age_s=math.inf, interrupted=interrupted, seed=seed
    ).until(4000)
    for run, busy in simulation.runs:
        touched = {*run.cpus, *HYBRID.topology.siblings(run.cpus)}
        assert run.mode is Mode.SHARED or not touched & busy
    assert sum(run.mode is Mode.SHARED for run, _ in simulation.runs) <= 1
    assert scores_of(simulation.history, HYBRID, 6)
    assert simulation.cpu_s[Mode.LONE] + simulation.cpu_s[Mode.CORE] <= 5 * (
        planner.ROUND_BUDGET_S + 4 * RUN_S
    )


@settings(max_examples=40)
@given(
    st.lists(st.frozensets(st.integers(0, 5)), min_size=1, max_size=8), st.floats(0, 1), st.integers(0, 99)
)
def test_whatever_the_jobs_do_results_are_fresh_and_a_cpu_is_shared_once_in_the_greatest_age(
    patterns, interrupted, seed
):
    def busy(now):
        return patterns[int(now / 70) % len(patterns)]

    simulation = Simulation(HYBRID, busy, interval_s=300, max_age_s=600, interrupted=interrupted, seed=seed)
    for end in range(100, 3000, 100):
        assert end - simulation.until(end).scores.last_run < 2 * 600
    assert all(not run.mode.yields or busy.isdisjoint(run.cpus) for run, busy in simulation.runs)
    assert sum(run.mode is Mode.SHARED for run, _ in simulation.runs) <= 2 + 3000 / 600


def test_a_large_busy_node_is_covered_through_its_gaps():
    node = fakes.node(cores(32, 2))
    simulation = Simulation(node, floating_jobs(node, 0.85, spread=False)).until(3 * DAY_S)
    assert len(latest_by_core(simulation.history, node.topology)) == 32
    assert sum(simulation.cpu_s.values()) < 3 * DAY_S * 0.0025
