from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench.daemon import survey
from corebench.history.estimate import estimate
from corebench.history.repeats import folded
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


@given(st.lists(st.floats(0.5, 1), max_size=10), st.integers(0, 10))
def test_one_pass_outside_the_dips_is_enough(clocks, place):
    clocks.insert(place, 1.0)
    history = folded([each for number, clock in enumerate(clocks, 1) for each in passed(number, clock)])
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
        (NODE, False, True, (13, 3)),
        (NODE, False, False, (13, 2)),
        (fakes.node(cores(4, 2)), False, True, (3, 6)),
        (fakes.node(cores(128, 2)), False, True, (1, 130)),
        (fakes.node(cores(8, 2), cores(8, first=16)), True, True, (1, 3)),
    ],
)
def test_only_a_small_machine_is_passed_over_again(node, quick, whole_node, expected):
    assert survey.plan(node, quick, whole_node) == expected
