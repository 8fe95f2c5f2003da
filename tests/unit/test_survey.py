from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.daemon import survey
from corebench.history.estimate import estimate
from corebench.history.repeats import AGREEING_PASSES, PAUSE_S, folded, pause_s
from corebench.measure.method import Speed
from corebench.measure.runs import Mode, Sample
from tests import fakes
from tests.fakes import cores, result

NODE = fakes.node(cores(2))


def passed(number, compute, memory=1.0):
    """A pass over NODE in which CPU 1 is a fifth slower, and load costs a tenth."""

    def run(cpus, mode, load):
        speeds = {cpu: Speed(compute, memory, compute, compute).scaled(load * (1 - cpu / 5)) for cpu in cpus}
        samples = {cpu: Sample(speed, 0.001) for cpu, speed in speeds.items()}
        return replace(result(number, cpus, 1, mode), samples=samples)

    return [run([0], Mode.LONE, 1), run([1], Mode.LONE, 1), run([0, 1], Mode.NODE, 0.9)]


def passes(clocks):
    return [each for number, clock in enumerate(clocks, 1) for each in passed(number, clock)]


def pauses(clocks):
    return [pause_s(passes(clocks[:count])) for count in range(1, len(clocks) + 1)]


@given(st.floats(0.1, 10), st.lists(st.floats(0.997, 1), min_size=AGREEING_PASSES, max_size=AGREEING_PASSES))
def test_a_steady_machine_of_any_speed_is_never_waited_for(speed, clocks):
    assert pauses([speed * clock for clock in clocks]) == [0] * (AGREEING_PASSES - 1) + [None]


def test_a_dip_is_waited_out():
    assert pauses([1, 1, 1, 0.95, 0.96, 0.94, 1, 1]) == [0] * 3 + [PAUSE_S] * 3 + [0, None]


def test_passes_that_agreed_within_a_dip_no_longer_count_after_it():
    assert pauses([0.95] * 4 + [1] * 5) == [0] * 8 + [None]


def test_a_pass_that_lacks_the_fastest_core_is_no_dip():
    assert pause_s([*passed(1, 1), *passed(2, 1)[1:]]) == 0


@given(st.lists(st.floats(0.5, 1), max_size=10), st.integers(0, 10))
def test_one_pass_outside_the_dips_is_enough(clocks, place):
    clocks.insert(place, 1.0)
    history = folded(passes(clocks))
    assert [each.total for each in history.results] == pytest.approx([100, 80, 162])
    assert estimate(history, NODE, 2).per_cpu == pytest.approx(81)


def test_one_pass_with_luck_in_the_cache_is_not():
    history = folded([*passed(1, 1), *passed(2, 1, memory=2), *passed(3, 1)])
    assert estimate(history, NODE, 2).per_cpu == pytest.approx(81)


def test_the_spread_shows_a_clock_that_changed_halfway():
    history = folded([*passed(1, 1, 1), *passed(2, 1, 1), *passed(3, 0.8, 0.8), *passed(4, 0.8, 0.8)])
    assert estimate(history, NODE, 2).spread == pytest.approx(1 / 9)


@pytest.mark.parametrize(
    ("node", "quick", "whole_node", "expected"),
    [
        (NODE, False, True, (11, 4)),
        (NODE, False, False, (11, 2)),
        (fakes.node(cores(4, 2)), False, True, (3, 7)),
        (fakes.node(cores(128, 2)), False, True, (1, 131)),
        (fakes.node(cores(8, 2), cores(8, first=16)), True, True, (1, 3)),
    ],
)
def test_only_a_small_machine_is_passed_over_again(node, quick, whole_node, expected):
    assert survey.plan(node, quick, whole_node) == expected
